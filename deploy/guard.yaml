---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keep-workers.poolkeeper.dev
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - DELETE
    objectSelector:
      matchLabels:
        poolkeeper.dev/keep: 'true'
  validations:
  - expression: request.userInfo.username != 'system:serviceaccount:kube-system:replicaset-controller'
    reason: Forbidden
    message: this worker has not been drained; scale its WorkerPool instead
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keep-workers.poolkeeper.dev
spec:
  policyName: keep-workers.poolkeeper.dev
  validationActions:
  - Deny
