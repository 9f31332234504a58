apiVersion: v1
kind: Service
metadata:
  name: {{ include "sepsis-cds.name" . }}
  labels: {{- include "sepsis-cds.labels" . | nindent 4 }}
spec:
  selector: {{- include "sepsis-cds.labels" . | nindent 4 }}
    app.kubernetes.io/component: api
  ports:
    - { name: http, port: 80, targetPort: http }
{{- if .Values.feed.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "sepsis-cds.name" . }}-feed
  labels: {{- include "sepsis-cds.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.feed.annotations }}
spec:
  type: {{ .Values.feed.type }}
  {{- if ne .Values.feed.type "ClusterIP" }}
  # Keeps the sender's address, for the allow-list.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{- include "sepsis-cds.labels" . | nindent 4 }}
    app.kubernetes.io/component: monitor
  ports:
    - { name: mllp, port: 2575, targetPort: mllp }
{{- end }}
{{- with .Values.ingress }}
{{- if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "sepsis-cds.name" $ }}
  labels: {{- include "sepsis-cds.labels" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ .host | quote }}]
      secretName: {{ required "set ingress.tlsSecretName" .tlsSecretName | quote }}
  rules:
    - host: {{ .host | quote }}
      http:
        # Metrics and probes stay inside the cluster.
        paths:
          {{- range list "/cds-services" "/app" "/pager" "/.well-known" }}
          - path: {{ . }}
            pathType: Prefix
            backend:
              service: { name: {{ include "sepsis-cds.name" $ }}, port: { name: http } }
          {{- end }}
{{- end }}
{{- end }}
{{- with .Values.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sepsis-cds.name" $ }}
  labels: {{- include "sepsis-cds.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "sepsis-cds.labels" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    # An empty list would let everyone in.
    - from: {{ .from | default nil | required "set networkPolicy.from" | toJson }}
      ports: [port: http]
    {{- if $.Values.feed.enabled }}
    - from: {{ $.Values.feed.from | default nil | required "set feed.from" | toJson }}
      ports: [port: mllp]
    {{- end }}
  egress:
    - to:
        - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: kube-system } }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- .egress | default nil | required "set networkPolicy.egress" | toYaml | nindent 4 }}
{{- end }}
{{- end }}
