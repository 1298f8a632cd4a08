apiVersion: v1
kind: Namespace
metadata:
  name: droveway
  # The other levels forbid the workers' unconfined seccomp and AppArmor profiles.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
# The parts talk in plain text and NATS asks for no password, so nothing outside the namespace may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: own-pods-only}
spec:
  podSelector: {}
  ingress:
    - from: [{podSelector: {}}]
