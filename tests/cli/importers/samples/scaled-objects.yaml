apiVersion: apps/v1
kind: Deployment
metadata: {name: thumbnails, namespace: shop}
spec:
  template:
    spec:
      containers:
        - {name: worker, image: "example.test/thumbnails:3"}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: thumbnails, namespace: shop}
spec:
  scaleTargetRef: {name: thumbnails}
  maxReplicaCount: 20
  triggers:
    - type: redis-streams
      authenticationRef: {name: redis}
      metadata: {address: "redis.shop:6379", stream: images, consumerGroup: small, lagCount: "8"}
    - type: cron
      metadata:
        timezone: Europe/Berlin
        start: 0 8 * * 1-5
        end: 0 18 * * 1-5
        desiredReplicas: "3"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: invoices, namespace: shop}
spec:
  template:
    spec:
      containers:
        - {name: worker, image: "example.test/invoices:1"}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: invoices, namespace: shop}
spec:
  scaleTargetRef: {name: invoices}
  triggers:
    - type: temporal
      metadata: {endpoint: "temporal.example.test:7233", namespace: billing, taskQueue: invoices}
