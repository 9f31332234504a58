apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sepsis-cds.name" . }}
  labels: {{- include "sepsis-cds.labels" . | nindent 4 }}
data:
  sepsis-cds.toml: {{ required "pass the settings with --set-file config=sepsis-cds.toml" .Values.config | quote }}
  {{- range $name, $text := .Values.files }}
  {{ $name | quote }}: {{ $text | quote }}
  {{- end }}
