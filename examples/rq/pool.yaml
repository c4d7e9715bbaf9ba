# Unmodified RQ workers, whose state Poolkeeper reads from Redis.
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerRegistry
metadata:
  name: rq
spec:
  rq:
    url: redis://valkey.default:6379/0
    secretRef: {name: rq}
---
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerPool
metadata:
  name: rq
spec:
  registryRef: {name: rq}
  replicas: 2
  drain:
    timeout: 6h
  template:
    spec:
      containers:
        - name: worker
          # An image with Python, and the package rq.
          image: rq-worker:v1
          command: [rq, worker]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: rq, key: password}}
            - name: RQ_REDIS_URL
              value: redis://:$(PASSWORD)@valkey.default:6379/0
            - name: PYTHONPATH
              value: /app
          volumeMounts:
            - {name: app, mountPath: /app}
      volumes:
        - name: app
          configMap: {name: rq-app}
