image:
  repository: registry.hospital.example/sepsis-cds
secretName: sepsis-cds
database: postgresql://sepsis@db.hospital.example/sepsis?sslmode=verify-full&sslrootcert=/etc/sepsis-cds/db-ca.pem
ingress:
  host: sepsis.hospital.example
  tlsSecretName: sepsis-cds-tls
feed:
  enabled: true
  type: LoadBalancer
  from:
    - ipBlock: { cidr: 192.0.2.30/32 } # The interface engine.
networkPolicy:
  from:
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: ingress } }
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } }
  egress:
    - to: [ipBlock: { cidr: 192.0.2.10/32 }] # The EHR.
      ports: [port: 443]
    - to: [ipBlock: { cidr: 192.0.2.20/32 }] # PostgreSQL.
      ports: [port: 5432]
monitoring:
  enabled: false # Turn this on if the cluster has the Prometheus Operator.
