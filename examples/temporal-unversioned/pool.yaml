# Temporal workers without Worker Versioning, whose heartbeats show their running activities.
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerRegistry
metadata:
  name: reports
spec:
  temporal:
    address: temporal-frontend.temporal:7233
    namespace: default
---
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerPool
metadata:
  name: reports
spec:
  registryRef: {name: reports}
  temporal: {versioning: false}
  replicas: 2
  drain:
    # A worker that is never idle gets SIGTERM after this time, and then shuts down gracefully.
    timeout: 10m
  template:
    spec:
      # A little longer than the worker's graceful shutdown.
      terminationGracePeriodSeconds: 3660
      containers:
        - name: worker
          # An image with Python, and the package temporalio.
          image: reports:v1
          command: [python, $(PROGRAM)]
          env:
            - name: PROGRAM
              value: /app/worker.py
          volumeMounts:
            - {name: app, mountPath: /app}
      volumes:
        - name: app
          configMap: {name: reports-app}
