apiVersion: temporal.io/v1alpha1
kind: Connection
metadata: {name: main, namespace: shop}
spec: {hostPort: "temporal.example.test:7233"}
---
apiVersion: temporal.io/v1alpha1
kind: WorkerDeployment
metadata: {name: exports, namespace: shop}
spec:
  workerOptions: {connectionRef: {name: main}, temporalNamespace: reports}
  template:
    spec:
      containers:
        - {name: worker, image: "example.test/exports:2"}
---
apiVersion: temporal.io/v1alpha1
kind: WorkerResourceTemplate
metadata: {name: keda, namespace: shop}
spec:
  workerDeploymentRef: {name: exports}
  template:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec:
      scaleTargetRef: {}
      maxReplicaCount: 12
      triggers:
        - type: temporal
          metadata:
            endpoint: temporal.example.test:7233
            taskQueue: exports
            targetQueueSize: "10"
            namespace: ""
            workerDeploymentName: ""
            workerDeploymentBuildId: ""
