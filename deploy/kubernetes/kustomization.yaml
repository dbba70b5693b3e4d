apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: launchbay
labels:
  - pairs:
      app.kubernetes.io/name: launchbay
    includeSelectors: true
resources:
  - namespace.yaml
  - volume.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - autoscaler.yaml
images:
  # Build the Dockerfile, push the image, and name it here.
  - name: launchbay
    newName: registry.example.com/launchbay
    newTag: 0.1.0
