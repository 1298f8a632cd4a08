apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  template:
    spec:
      containers:
        - name: worker
          env: [{name: DROVEWAY_TOKEN, valueFrom: {secretKeyRef: {name: keys, key: worker.token}}}]
