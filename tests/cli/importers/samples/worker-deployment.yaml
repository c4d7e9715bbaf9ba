# As it would be kept in Git.
apiVersion: temporal.io/v1alpha1
kind: Connection
metadata:
  name: cloud
  namespace: shop
spec:
  hostPort: dns:///eu.example.test:7233
  tls:
    serverName: shop.example.test
  apiKeySecretRef:
    name: temporal
    key: token
---
apiVersion: temporal.io/v1alpha1
kind: WorkerDeployment
metadata:
  name: orders
  namespace: shop
  labels: &labels
    team: checkout
spec:
  minReadySeconds: 5
  workerOptions:
    connectionRef:
      name: cloud
    temporalNamespace: shop.a1b2c
  rollout:
    strategy: Progressive
    gate:
      workflowType: SmokeTest
      inputFrom:
        configMapKeyRef: {name: gate, key: input.json}
    steps:
      - rampPercentage: 5
        pauseDuration: 90s
      - rampPercentage: 50
        pauseDuration: 1h
  sunset:
    scaledownDelay: 30m
    deleteDelay: 2h
  template:
    metadata:
      labels:
        <<: *labels
        app: orders
    spec:
      containers:
        - name: worker
          image: example.test/orders:1.4.0
          env:
            - name: GREETING
              value: "Grüße"
---
apiVersion: v1
kind: ConfigMap
metadata: {name: gate, namespace: shop}
data:
  input.json: '{"suite": "quick"}'
---
apiVersion: temporal.io/v1alpha1
kind: WorkerResourceTemplate
metadata: {name: orders-hpa, namespace: shop}
spec:
  workerDeploymentRef: {name: orders}
  template:
    apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    spec:
      scaleTargetRef: {}
      minReplicas: 2
      maxReplicas: 9
      metrics:
        - type: External
          external:
            metric:
              name: backlog
              selector:
                matchLabels: {task_type: Activity}
            target: {type: AverageValue, averageValue: "10"}
---
apiVersion: temporal.io/v1alpha1
kind: WorkerResourceTemplate
metadata: {name: budget, namespace: shop}
spec:
  temporalWorkerDeploymentRef: {name: orders}
  template:
    apiVersion: policy/v1
    kind: PodDisruptionBudget
    spec:
      maxUnavailable: 1
      selector:
        matchLabels: {}
