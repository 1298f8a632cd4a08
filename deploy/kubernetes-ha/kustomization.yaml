# Three coordinators on your own PostgreSQL and S3. Name the image in ../kubernetes/kustomization.yaml, and create the
# secrets `stores` and `keys` as docs/guides/high-availability.md shows.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: droveway
resources: [../kubernetes, budget.yaml]
patches: [{path: coordinator.yaml}, {path: worker.yaml}]
replacements:
  - source: {kind: StatefulSet, name: coordinator, fieldPath: "spec.template.spec.containers.[name=coordinator].image"}
    targets:
      - select: {kind: StatefulSet, name: coordinator}
        fieldPaths: ["spec.template.spec.initContainers.[name=first-tokens].image"]
