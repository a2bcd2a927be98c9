apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml

labels:
  - pairs:
      app.kubernetes.io/name: driftchain
    includeSelectors: true

# The name gets a hash of the file, so a changed config rolls the replicas.
configMapGenerator:
  - name: driftchain
    files: [driftchain.toml]

# Build deploy/Dockerfile, push it to your registry, and name it here. `.invalid` can never resolve.
images:
  - name: driftchain
    newName: registry.invalid/driftchain
    newTag: 0.2.0
