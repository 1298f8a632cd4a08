apiVersion: v1
kind: Service
metadata: {name: coordinator}
spec:
  selector: {app: coordinator}
  ports: [{name: grpc, port: 7420}, {name: http, port: 7421}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: coordinator}
spec:
  # Each would have a store of its own. ../kubernetes-ha has three that share a database.
  replicas: 1
  serviceName: coordinator
  selector: {matchLabels: {app: coordinator}}
  template:
    metadata:
      labels: {app: coordinator}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7421"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: droveway
          args: [coordinator, --json, --insecure, "--listen=0.0.0.0:7420", "--http=0.0.0.0:7421", --data=/data/coordinator]
          env: [{name: DROVEWAY_NATS, value: "nats://nats:4222"}]
          ports: [{name: grpc, containerPort: 7420}, {name: http, containerPort: 7421}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: http}}
          # Not /readyz: without NATS it still takes runs and results, and must stay in its Service.
          readinessProbe: {httpGet: {path: /healthz, port: http}}
          resources: {requests: {cpu: 500m, memory: 512Mi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}
