apiVersion: v1
kind: Service
metadata:
  name: launchbay
spec:
  selector:
    app.kubernetes.io/name: launchbay
  ports:
    - name: http
      port: 8000
      targetPort: http
      appProtocol: http
