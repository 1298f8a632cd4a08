apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: coordinator}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app: coordinator}}
