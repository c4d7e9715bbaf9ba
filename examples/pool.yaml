# A pool of three workers, with a disruption budget beside them.
apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerPool
metadata:
  name: crew
spec:
  replicas: 3
  capacity: 1
  drain:
    timeout: 1h
  template:
    spec:
      containers:
        - name: worker
          image: busybox:1.37
          command: [sh, -c, "trap exit TERM; while sleep 1; do :; done"]
  resources:
    - name: budget
      template:
        apiVersion: policy/v1
        kind: PodDisruptionBudget
        spec:
          maxUnavailable: 1
          selector:
            matchLabels: {}
