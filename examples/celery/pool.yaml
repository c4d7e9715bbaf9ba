# Unmodified Celery workers, which Poolkeeper asks and stops through their broker.
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerRegistry
metadata:
  name: celery
spec:
  celery:
    url: redis://valkey.default:6379/0
    secretRef: {name: celery}
---
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerPool
metadata:
  name: celery
spec:
  registryRef: {name: celery}
  replicas: 2
  drain:
    timeout: 6h
  template:
    spec:
      containers:
        - name: worker
          # An image with Python, and the packages celery and redis.
          image: celery-worker:v1
          command: [celery, --app=tasks, worker, --concurrency=2]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: celery, key: password}}
            - name: CELERY_BROKER_URL
              value: redis://:$(PASSWORD)@valkey.default:6379/0
            - name: PYTHONPATH
              value: /app
          volumeMounts:
            - {name: app, mountPath: /app}
      volumes:
        - name: app
          configMap: {name: celery-app}
