{{/* The release's full name, truncated to leave room for a Service's suffix. */}}
{{- define "poolkeeper.name" -}}
{{- ternary .Release.Name (printf "%s-poolkeeper" .Release.Name) (contains "poolkeeper" .Release.Name) | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "poolkeeper.account" -}}
{{- if and (not .Values.serviceAccount.create) (not .Values.serviceAccount.name) -}}
{{- fail "serviceAccount.name is needed when serviceAccount.create is false" -}}
{{- end -}}
{{- .Values.serviceAccount.name | default (include "poolkeeper.name" .) -}}
{{- end }}

{{- define "poolkeeper.selector" -}}
app.kubernetes.io/name: poolkeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "poolkeeper.labels" -}}
{{ include "poolkeeper.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The name, namespace and labels of most objects. */}}
{{- define "poolkeeper.metadata" -}}
name: {{ include "poolkeeper.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "poolkeeper.labels" . | nindent 2 }}
{{- end }}

{{/* Whether the operator's permissions are cluster-wide. Empty in namespace-only mode. */}}
{{- define "poolkeeper.clusterWide" -}}
{{- if or (not .Values.namespaces) .Values.rbac.clusterWide }}true{{ end -}}
{{- end }}

{{/* Takes the root and a key of `rbac` that is true, false or unset. Empty if that feature is off. */}}
{{- define "poolkeeper.grants" -}}
{{- $given := get (first .).Values.rbac (last .) -}}
{{- if kindIs "bool" $given }}{{ if $given }}true{{ end }}{{ else }}{{ include "poolkeeper.clusterWide" (first .) }}{{ end -}}
{{- end }}

{{/* Takes the root and a file. Renders the file's objects, annotated to outlive the release. */}}
{{- define "poolkeeper.kept" -}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" -}}
{{- $text := (first .).Files.Get (last .) -}}
{{- if not (hasPrefix "---" $text) -}}
{{- fail (printf "%s links to a file beside the chart; use a whole clone, or `helm package`" (last .)) -}}
{{- end -}}
{{- range regexSplit "(?m)^---$" $text -1 | rest }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "annotations" $keep }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
