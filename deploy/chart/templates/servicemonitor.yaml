{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "poolkeeper.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "poolkeeper.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  # Replicas that are not ready are scraped too, because their metrics show why.
  publishNotReadyAddresses: true
  selector:
    {{- include "poolkeeper.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.http.port }}, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "poolkeeper.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "poolkeeper.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "poolkeeper.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # A metric's `namespace` is its pool's, and must not be replaced by the operator's.
      honorLabels: true
{{- end }}
