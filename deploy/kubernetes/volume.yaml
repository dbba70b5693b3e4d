apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: launchbay-data
spec:
  # Add a storageClassName if the default class cannot be shared between nodes.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      # By default each key may store 64 GiB, and modules take 2 GiB.
      storage: 100Gi
