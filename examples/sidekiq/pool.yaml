# Unmodified Sidekiq processes, which Poolkeeper reads and quiets through Redis.
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerRegistry
metadata:
  name: sidekiq
spec:
  sidekiq:
    url: redis://valkey.default:6379/0
    secretRef: {name: sidekiq}
---
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerPool
metadata:
  name: sidekiq
spec:
  registryRef: {name: sidekiq}
  replicas: 2
  drain:
    timeout: 6h
  template:
    spec:
      containers:
        - name: worker
          # An image with Ruby, and the gem sidekiq.
          image: sidekiq-worker:v1
          command: [sidekiq, --require=$(PROGRAM), --concurrency=2]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: sidekiq, key: password}}
            - name: REDIS_URL
              value: redis://:$(PASSWORD)@valkey.default:6379/0
            - name: PROGRAM
              value: /app/jobs.rb
          volumeMounts:
            - {name: app, mountPath: /app}
      volumes:
        - name: app
          configMap: {name: sidekiq-app}
