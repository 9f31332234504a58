{{- if .Values.monitoring.enabled }}
{{- if not (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
{{- fail "monitoring.enabled needs the Prometheus Operator: install it, or turn this off. Give `helm template` --api-versions monitoring.coreos.com/v1" }}
{{- end }}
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
