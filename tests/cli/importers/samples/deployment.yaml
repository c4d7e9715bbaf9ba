apiVersion: apps/v1
kind: Deployment
metadata:
  name: encoder
spec:
  replicas: 4
  revisionHistoryLimit: 3
  strategy:
    rollingUpdate:
      maxSurge: 0
  selector:
    matchLabels: {app: encoder}
  template:
    metadata:
      labels: {app: encoder}
    spec:
      terminationGracePeriodSeconds: 600
      containers:
        - name: encoder
          image: example.test/encoder:5
          args: [--queue, video, --password, canary-argument]
          env:
            - name: VERBOSE
              value: "y"
            - name: BROKER
              value: amqp://encoder:canary-url@broker.example.test
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: encoder
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: encoder}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: v1
kind: Service
metadata:
  name: encoder
spec:
  selector: {app: encoder}
  ports: [{port: 80}]
