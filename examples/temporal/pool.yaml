# A pool of versioned Temporal workers, rolled out in steps behind a gate.
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerRegistry
metadata:
  name: temporal
spec:
  temporal:
    address: temporal-frontend.temporal:7233
    namespace: default
---
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerPool
metadata:
  name: orders
spec:
  registryRef:
    name: temporal
  replicas: 1
  rollout:
    strategy: Progressive
    gate:
      workflowType: SmokeTest
    steps:
      - {percent: 10, pause: 5s}
      - {percent: 50, pause: 5s}
    onFailure: Rollback
  sunset:
    scaleDownAfter: 30s
    deleteAfter: 1m
  template:
    spec:
      containers:
        - name: worker
          image: orders:v1
          # This module is worker.py from this folder, under a name that the sandbox can import.
          command: [python, -m, poolkeeper.sandbox.demo.versioned_worker]
