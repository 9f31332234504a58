image:
  repository: "" # Required: where you pushed the image.
  tag: "" # In quotes. It is the chart's appVersion by default.
  digest: "" # As in sha256:..., to run exactly the image that was reviewed.
  pullSecrets: [] # As in [name: registry-login].

# Required: the text of sepsis-cds.toml. Pass it with --set-file config=sepsis-cds.toml.
config: ""
# Other files that it names, such as a mapping or a CA certificate, by file name.
files: {}
# Required: an existing Secret with the key files that it names, and `database-password`.
secretName: ""
# Required, without the password: postgresql://USER@HOST/NAME?sslmode=verify-full
database: ""

# A claim to mount at /var/lib/sepsis-cds, for a site's own model folder and for audit checkpoints.
volumeClaim: ""

# A process uses one core at most, so add replicas rather than CPU.
roles:
  api:
    replicas: 2
    resources:
      requests: { cpu: 500m, memory: 512Mi }
      limits: { cpu: "2", memory: 1Gi }
  monitor:
    replicas: 2
    resources:
      requests: { cpu: 250m, memory: 640Mi }
      limits: { cpu: "2", memory: 1Gi }

ingress:
  host: "" # No Ingress without one.
  className: ""
  tlsSecretName: ""
  annotations:
    # The service takes 8 MB of prefetch, and ingress-nginx only 1 MB by default.
    nginx.ingress.kubernetes.io/proxy-body-size: 8m

# A Service for HL7 v2 over MLLP, on the monitors' port 2575. The settings need [feed] too.
feed:
  enabled: false
  type: ClusterIP # LoadBalancer, for an interface engine outside the cluster.
  annotations: {}
  # Required with a network policy: its peers that may send.
  from: []

networkPolicy:
  enabled: true
  # Required: NetworkPolicy peers that may call, which are the ingress controller and Prometheus.
  from: []
  # Required: egress rules for the EHR, PostgreSQL and any pager or proxy. DNS is always allowed.
  egress: []

# Needs the Prometheus Operator: adds a PodMonitor and the alert rules.
monitoring:
  enabled: false
  labels: {}
