apiVersion: temporal.io/v1alpha1
kind: ClusterConnection
metadata:
  name: shared
spec:
  hostPort: temporal.example.test:7233
  tls:
    caCertSecretRef: {name: authority}
---
apiVersion: temporal.io/v1alpha1
kind: WorkerDeployment
metadata: {name: reports, namespace: shop}
spec:
  workerOptions:
    connectionRef:
      objectRef: {apiGroup: temporal.io, kind: ClusterConnection, name: shared}
    temporalNamespace: reports
  rollout: {strategy: AllAtOnce}
  sunset: {scaledownDelay: 0s, deleteDelay: 0s}
  drainingDeployment: {replicas: 1}
  deployment:
    progressDeadlineSeconds: 900
    template:
      spec:
        containers:
          - {name: worker, image: "example.test/reports:2"}
---
apiVersion: temporal.io/v1alpha1
kind: WorkerResourceTemplate
metadata: {name: keda, namespace: shop}
spec:
  workerDeploymentRef: {name: reports}
  template:
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    spec:
      scaleTargetRef: {}
      triggers:
        - type: temporal
          metadata:
            endpoint: temporal.example.test:7233
            taskQueue: reports
            namespace: ""
            workerDeploymentName: ""
            workerDeploymentBuildId: ""
        - type: prometheus
          metadata:
            serverAddress: http://prometheus.example.test
            threshold: "0.8"
            query: >-
              max(slots{deployment="{{temporal_worker_deployment_name}}",
              build="{{temporal_worker_build_id}}", namespace="{{temporal_namespace}}"})
