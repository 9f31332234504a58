{{- if .Values.monitoring.enabled }}
{{- $labels := merge (include "sepsis-cds.labels" . | fromYaml) .Values.monitoring.labels }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "sepsis-cds.name" . }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "sepsis-cds.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "sepsis-cds.name" . }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
