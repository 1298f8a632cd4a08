apiVersion: apps/v1
kind: StatefulSet
metadata: {name: coordinator}
spec:
  replicas: 3
  # A pod that cannot start must not keep the others from being replaced.
  podManagementPolicy: Parallel
  # A new pod gets its share of the namespaces before the next one stops.
  minReadySeconds: 10
  template:
    spec:
      terminationGracePeriodSeconds: 40
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: coordinator}}}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: coordinator}}}
      initContainers:
        # Any pod may be the first to join, so each has the same two tokens in its data folder.
        - name: first-tokens
          image: droveway
          command: [install, -D, --mode=600, --target-directory=/data/coordinator, /keys/admin.token, /keys/worker.token]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}, {name: keys, mountPath: /keys, readOnly: true}]
      containers:
        # The probes are those of ../kubernetes/coordinator.yaml.
        - name: coordinator
          args:
            - coordinator
            - --json
            - --insecure
            - --listen=0.0.0.0:7420
            - --http=0.0.0.0:7421
            - --data=/data/coordinator
            # With IPv6, write [$(POD_IP)]:7420.
            - --advertise=$(POD_IP):7420
            - --blobs=$(BLOBS)
            - --secrets-key=/keys/secrets.key
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            # These two are named, so that no pod starts without them.
            - {name: DROVEWAY_STORE, valueFrom: {secretKeyRef: {name: stores, key: DROVEWAY_STORE}}}
            - {name: BLOBS, valueFrom: {secretKeyRef: {name: stores, key: BLOBS}}}
          # The AWS_* variables.
          envFrom: [{secretRef: {name: stores}}]
          # The Service stops sending new connections before the coordinator stops taking them.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          volumeMounts: [{name: keys, mountPath: /keys, readOnly: true}]
      volumes: [{name: keys, secret: {secretName: keys, defaultMode: 0440}}]
