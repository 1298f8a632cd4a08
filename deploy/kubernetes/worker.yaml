apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  replicas: 3
  selector: {matchLabels: {app: worker}}
  template:
    metadata:
      labels: {app: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7421"}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      # Kubernetes allows an unmasked /proc only to a pod with its own user namespace.
      hostUsers: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: worker
          image: droveway
          args: [worker, --json, "--http=0.0.0.0:7421", --data=/data/worker, --cpu=2, --memory=4GiB]
          env:
            - {name: DROVEWAY_SERVER, value: "http://coordinator:7420"}
            - {name: DROVEWAY_NATS, value: "nats://nats:4222"}
            - {name: DROVEWAY_TOKEN, valueFrom: {secretKeyRef: {name: worker, key: token}}}
          ports: [{name: http, containerPort: 7421}]
          livenessProbe: {httpGet: {path: /healthz, port: http}, initialDelaySeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: http}}
          resources: {requests: {cpu: "2", memory: 4Gi}, limits: {memory: 5Gi}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            # The worker makes user namespaces and mounts a new /proc, and filters each task itself.
            seccompProfile: {type: Unconfined}
            procMount: Unmasked
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
