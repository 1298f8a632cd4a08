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
          args: [worker, --json, "--http=0.0.0.0:7421", --data=/data/worker, --slots=4, --cpu=2, --memory=4GiB]
          env:
            - {name: DROVEWAY_SERVER, value: "http://coordinator:7420"}
            - {name: DROVEWAY_NATS, value: "nats://nats:4222"}
            - {name: DROVEWAY_TOKEN, valueFrom: {secretKeyRef: {name: worker, key: token}}}
          ports: [{name: http, containerPort: 7421}]
          livenessProbe: {httpGet: {path: /healthz, port: http}, initialDelaySeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: http}}
          # Passing the limit kills every task. It holds --memory for one task, the default 1 GiB for the task in each
          # other slot, which reserves nothing, and 1 GiB for the worker.
          resources: {requests: {cpu: "2", memory: 8Gi}, limits: {memory: 8Gi}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            # The worker makes user namespaces and mounts a new /proc, and filters each task itself.
            seccompProfile: {type: Unconfined}
            procMount: Unmasked
            # The default profile forbids mounts. Once every node has loaded ../apparmor/droveway-worker, use
            # {type: Localhost, localhostProfile: droveway-worker}.
            appArmorProfile: {type: Unconfined}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
