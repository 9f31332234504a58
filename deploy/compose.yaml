# One host: PostgreSQL, one process that polls and one that answers. See docs/operations.md.
name: sepsis-cds

x-service: &service
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  image: sepsis-cds
  # The owner of the site's folder, since its keys are readable by nobody else.
  user: ${SITE_USER:?set SITE_USER to the uid:gid that owns the site folder}
  environment:
    SEPSIS_CDS_DATABASE: postgresql://sepsis@database/sepsis
    SEPSIS_CDS_DATABASE_PASSWORD_FILE: /run/secrets/database-password
  secrets: [database-password]
  volumes:
    - ${SITE:?set SITE to the folder that holds sepsis-cds.toml}:/etc/sepsis-cds:ro
    - ${SITE}/data:/var/lib/sepsis-cds
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    database:
      condition: service_healthy
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
    interval: 30s

services:
  api:
    <<: *service
    command: [serve, --host, 0.0.0.0, --role, api]
    # For the host's own TLS proxy to reach.
    ports: ["127.0.0.1:8000:8000"]

  monitor:
    <<: *service
    command: [serve, --host, 0.0.0.0, --role, monitor]
    # The second is for an HL7 v2 feed. Nothing answers there unless the settings have one.
    ports: ["127.0.0.1:8001:8000", "${HL7_ADDRESS:-127.0.0.1}:2575:2575"]

  database:
    image: postgres:15
    environment:
      POSTGRES_USER: sepsis
      POSTGRES_PASSWORD_FILE: /run/secrets/database-password
    secrets: [database-password]
    volumes: ["database:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, sepsis]
      interval: 5s

secrets:
  database-password:
    file: ${SITE}/database-password

volumes:
  database:
