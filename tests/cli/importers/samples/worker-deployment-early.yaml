apiVersion: temporal.io/v1alpha1
kind: TemporalConnection
metadata:
  name: main
spec:
  hostPort: temporal.example.test:7233
  mutualTLSSecret: client-certificate
---
apiVersion: temporal.io/v1alpha1
kind: TemporalWorkerDeployment
metadata:
  name: billing
spec:
  replicas: 3
  maxVersions: 20
  workerOptions:
    connection: main
    temporalNamespace: default
    customBuildID: "1e3"
  cutover:
    strategy: Manual
  sunset: {}
  template:
    spec:
      containers:
        - name: worker
          image: example.test/billing:7
