{{- range $role, $settings := .Values.roles }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "sepsis-cds.name" $ }}-{{ $role }}
  labels: {{- include "sepsis-cds.labels" $ | nindent 4 }}
spec:
  replicas: {{ $settings.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: &{{ $role }} {{- include "sepsis-cds.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels: *{{ $role }}
      annotations:
        checksum/config: {{ include (print $.Template.BasePath "/config.yaml") $ | sha256sum }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *{{ $role }}
      containers:
        - name: sepsis-cds
          image: {{ include "sepsis-cds.image" $ | quote }}
          args: [serve, --host, 0.0.0.0, --port, "8000", --role, {{ $role }}]
          env:
            - name: SEPSIS_CDS_DATABASE
              value: {{ required "set database to PostgreSQL's address" $.Values.database | quote }}
            - name: SEPSIS_CDS_DATABASE_PASSWORD_FILE
              value: /etc/sepsis-cds/database-password
          ports:
            - { name: http, containerPort: 8000 }
            {{- if and $.Values.feed.enabled (eq $role "monitor") }}
            - { name: mllp, containerPort: 2575 }
            {{- end }}
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              # Until the load balancer has stopped sending calls.
              exec: { command: [sleep, "5"] }
          resources: {{ toJson $settings.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: site, mountPath: /etc/sepsis-cds, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            {{- if $.Values.volumeClaim }}
            - { name: data, mountPath: /var/lib/sepsis-cds }
            {{- end }}
      volumes:
        # One folder, so that the settings name their key files as `init` wrote them.
        - name: site
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: { name: {{ include "sepsis-cds.name" $ }} }
              - secret: { name: {{ required "set secretName" $.Values.secretName | quote }} }
        - name: tmp
          emptyDir: { sizeLimit: 64Mi }
        {{- with $.Values.volumeClaim }}
        - name: data
          persistentVolumeClaim: { claimName: {{ quote . }} }
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "sepsis-cds.name" $ }}-{{ $role }}
  labels: {{- include "sepsis-cds.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "sepsis-cds.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
{{- end }}
