apiVersion: v1
kind: Service
metadata: {name: nats}
spec:
  selector: {app: nats}
  ports: [{name: nats, port: 4222}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nats}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: nats}}
  template:
    metadata: {labels: {app: nats}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: nats
          image: droveway
          command: [nats-server, --jetstream, --store_dir, /data]
          readinessProbe: {tcpSocket: {port: 4222}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}]
      # Losing it loses only the last day's events.
      volumes: [{name: data, emptyDir: {}}]
