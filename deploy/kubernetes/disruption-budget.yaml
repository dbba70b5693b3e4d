apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: launchbay
spec:
  maxUnavailable: 1
  # A pod with a broken GPU must not keep its host from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: launchbay
