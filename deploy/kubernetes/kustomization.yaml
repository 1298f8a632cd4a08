apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: droveway
resources: [namespace.yaml, nats.yaml, coordinator.yaml, worker.yaml]
images:
  # Where you pushed the image of ../Dockerfile.
  - {name: droveway, newName: registry.example.com/droveway, newTag: 0.1.0}
