{{- /* Workers outlive the release, so the admission guard that protects them must too. */}}
{{- if .Values.guard.install }}
{{- include "poolkeeper.kept" (list . "files/guard.yaml") }}
{{- end }}
