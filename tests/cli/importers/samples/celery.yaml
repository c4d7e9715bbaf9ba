apiVersion: apps/v1
kind: Deployment
metadata:
  name: mailer
  namespace: shop
spec:
  replicas: 3
  selector:
    matchLabels: {app: mailer}
  template:
    metadata:
      labels: {app: mailer}
    spec:
      containers:
        - name: worker
          image: example.test/shop:7
          command: [sh, -c]
          args:
            - |
              # The worker's queues are in its settings.
              exec celery -A shop worker \
                --concurrency 4 -n mailer@%h
          envFrom:
            - configMapRef: {name: shop}
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: redis, key: redis-password}
            - name: CELERY_BROKER_URL
              value: redis://:$(REDIS_PASSWORD)@$(REDIS_HOST):6379/1
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
  namespace: shop
data:
  REDIS_HOST: redis-master
