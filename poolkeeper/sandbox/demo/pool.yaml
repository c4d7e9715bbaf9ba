apiVersion: poolkeeper.dev/v1alpha1
kind: WorkerPool
metadata: {name: demo, namespace: default}
spec:
  replicas: 4
  capacity: 1
  template:
    spec:
      containers:
        - name: worker
          image: demo-worker:v1
          command: [python, -m, poolkeeper.sandbox.demo.worker]
  resources:
    - name: settings
      template:
        apiVersion: v1
        kind: ConfigMap
        data: {pool: $(poolkeeper.pool)}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: demo-worker, namespace: default}
rules:
  - {apiGroups: [poolkeeper.dev], resources: [workers], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: demo-worker, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: demo-worker}
subjects:
  - {kind: ServiceAccount, name: default, namespace: default}
