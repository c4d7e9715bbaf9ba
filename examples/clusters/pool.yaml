# Six workers: two in the operator's own cluster, and four in another. See docs/operating/clusters.md.
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerCluster
metadata:
  name: east
spec:
  kubeconfigSecretRef: {name: east}
  allowedNamespaces: [default]
---
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerPool
metadata:
  name: spread
spec:
  replicas: 6
  placement:
    clusters:
      - {name: local, weight: 1}
      - {name: east, weight: 2}
    failoverAfter: 10m
  template:
    spec:
      containers:
        - name: worker
          image: busybox:1.37
          command: [sh, -c, "trap exit TERM; while sleep 1; do :; done"]
