{{- define "sepsis-cds.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 55 | trimSuffix "-" }}
{{- end }}

{{- define "sepsis-cds.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/*
YAML reads an unquoted tag as a number. A date or a build number survives that, but 1.10 becomes 1.1
and 2.0 becomes 2, so a fraction or a small number is refused.
*/}}
{{- define "sepsis-cds.image" -}}
{{- $tag := .Values.image.tag -}}
{{- if kindIs "float64" $tag -}}
{{- if or (ne $tag (floor $tag)) (lt $tag 100.0) (gt $tag 1e15) -}}
{{- fail "put image.tag in quotes, because YAML reads it as a number and may change it" -}}
{{- end -}}
{{- $tag = int64 $tag -}}
{{- end -}}
{{ required "set image.repository" .Values.image.repository }}:{{ $tag | default .Chart.AppVersion }}
{{- with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}
