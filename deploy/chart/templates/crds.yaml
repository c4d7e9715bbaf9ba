{{- /* The CRDs are a template because Helm never upgrades those in a crds/ folder. */}}
{{- if .Values.crds.install }}
{{- include "poolkeeper.kept" (list . "files/crds.yaml") }}
{{- end }}
