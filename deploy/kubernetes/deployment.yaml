apiVersion: apps/v1
kind: Deployment
metadata:
  name: launchbay
spec:
  # The autoscaler owns the number of replicas.
  strategy:
    rollingUpdate:
      # A surge would wait for ever in a cluster with no free GPU.
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: launchbay
  template:
    metadata:
      labels:
        app.kubernetes.io/name: launchbay
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      # The Service's link would be the variable LAUNCHBAY_PORT=tcp://..., which is the name of a setting.
      enableServiceLinks: false
      # More than the server lingers and drains.
      terminationGracePeriodSeconds: 330
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        # Many shared volumes ignore this. Their top folder must then belong to this user already.
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: launchbay
      containers:
        - name: launchbay
          image: launchbay
          ports:
            - name: http
              containerPort: 8000
          env:
            - name: LAUNCHBAY_KEYS
              valueFrom:
                secretKeyRef:
                  name: launchbay
                  key: keys
            # The default would count all of the host's cores.
            - name: LAUNCHBAY_COMPILERS
              valueFrom:
                resourceFieldRef:
                  resource: requests.cpu
            # After SIGTERM the pod still serves, until every proxy has dropped its address.
            - name: LAUNCHBAY_LINGER_SECONDS
              value: "10"
            # Enough for a launch with the longest timeout.
            - name: LAUNCHBAY_DRAIN_SECONDS
              value: "310"
          resources:
            requests:
              cpu: "4"
              memory: 16Gi
            # There is no CPU limit, because throttling would stall every launch while the compilers are busy.
            limits:
              memory: 16Gi
              nvidia.com/gpu: 1
          startupProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: launchbay-data
        - name: scratch
          emptyDir: {}
