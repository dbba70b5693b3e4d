# Needs an adapter that serves the pods' Prometheus metrics through the custom metrics API.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: launchbay
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: launchbay
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric:
          name: launchbay_queue_length
        target:
          type: AverageValue
          averageValue: "4"
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 30
    scaleDown:
      stabilizationWindowSeconds: 600
