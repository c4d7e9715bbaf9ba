{{- /* A role and its binding to the operator. Without a namespace, both are cluster-scoped. */}}
{{- define "poolkeeper.grant" }}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- range $each := list $kind (printf "%sBinding" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $each }}
metadata:
  name: {{ $.name }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "poolkeeper.labels" $.root | nindent 4 }}
{{- if eq $each $kind }}
rules:
  {{- $.rules | trim | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $.name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "poolkeeper.account" $.root | quote }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $name := include "poolkeeper.name" . }}
{{- $pools := dict "root" . "name" (printf "%s-operator" $name) "rules" (include "poolkeeper.rules.pools" .) }}
{{- if include "poolkeeper.clusterWide" . }}
{{- include "poolkeeper.grant" $pools }}
{{- else }}
{{- range .Values.namespaces }}
{{- include "poolkeeper.grant" (merge (dict "namespace" .) $pools) }}
{{- end }}
{{- end }}

{{- with include "poolkeeper.rules.cluster" . }}
{{- include "poolkeeper.grant" (dict "root" $ "name" (printf "%s-operator-cluster" $name) "rules" .) }}
{{- end }}

{{- if include "poolkeeper.grants" (list . "remoteClusters") }}
{{- $rules := include "poolkeeper.rules.kubeconfigs" . }}
{{- include "poolkeeper.grant" (dict "root" . "name" (printf "%s-operator-kubeconfigs" $name) "namespace" .Release.Namespace "rules" $rules) }}
{{- end }}
{{- end }}
