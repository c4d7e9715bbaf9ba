---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workerpools.poolkeeper.dev
spec:
  group: poolkeeper.dev
  scope: Namespaced
  names:
    kind: WorkerPool
    plural: workerpools
    singular: workerpool
    categories:
    - poolkeeper
    shortNames:
    - wp
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Desired
      type: integer
      jsonPath: .spec.replicas
    - name: Active
      type: integer
      jsonPath: .status.readyReplicas
    - name: Draining
      type: integer
      jsonPath: .status.drainingReplicas
    - name: Version
      type: string
      jsonPath: .status.currentVersion
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Target
      type: string
      jsonPath: .status.targetVersion
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A pool of workers. Poolkeeper runs and registers its pods, and removes one only when
          it is idle.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The workers that are wanted.
            properties:
              template:
                description: A pod template, as in a Deployment. Changing it rolls out a new version.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              replicas:
                default: 1
                description: The number of workers that are not Draining.
                maximum: 100000
                minimum: 0
                type: integer
              version:
                maxLength: 63
                pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                type: string
                description: Names the template's version, and must then change whenever the template
                  does. By default, the image's tag and a hash of the template.
              capacity:
                maximum: 256
                minimum: 1
                type: integer
                description: The number of claims that one worker takes at once. By default there is no
                  limit.
              resources:
                default: []
                description: Objects to render beside the workers, and to repair when they are deleted
                  or edited.
                items:
                  description: An object rendered beside the workers.
                  properties:
                    name:
                      description: Names this entry. Unless the template has a metadata.name, the object
                        is called <pool>-<name>, or with scope Version <pool>-<name>-<version>.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    scope:
                      default: Pool
                      description: Pool renders one object. Version renders one for each running version.
                      enum:
                      - Pool
                      - Version
                      type: string
                    template:
                      description: The object, of a kind that the operator allows. An empty selector.matchLabels
                        or scaleTargetRef is filled in, and $(poolkeeper.pool), $(poolkeeper.namespace),
                        $(poolkeeper.version), $(poolkeeper.deployment) and $(poolkeeper.cluster) are
                        replaced.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  - template
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              drain:
                description: How busy workers are removed.
                properties:
                  timeout:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches(r'^(0|([0-9]{1,6}(\.[0-9]{1,9})?(ns|us|ms|s|m|h))+)$')
                    description: How long a removal, or the pool's deletion, waits for a busy worker,
                      such as 90s or 1h30m. Without it, the wait has no end.
                type: object
                default: {}
              rollout:
                description: How a new version replaces the old.
                properties:
                  maxSurge:
                    default: 25%
                    description: Pods allowed above replicas during a rollout, draining ones included.
                      A percentage is rounded up.
                    maxLength: 6
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of workers, or a percentage such as 25%
                      rule: 'type(self) == int ? self >= 0 && self <= 100000 : self.matches(''^(0|[1-9][0-9]{0,3})%$'')'
                  maxUnavailable:
                    default: 0
                    description: How far the Active workers may fall below replicas during a rollout.
                      A percentage is rounded down.
                    maxLength: 6
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of workers, or a percentage such as 25%
                      rule: 'type(self) == int ? self >= 0 && self <= 100000 : self.matches(''^(0|[1-9][0-9]{0,3})%$'')'
                type: object
                x-kubernetes-validations:
                - message: maxSurge and maxUnavailable cannot both be zero
                  rule: '!(has(self.maxSurge) && string(self.maxSurge) in [''0'', ''0%''] && string(self.maxUnavailable)
                    in [''0'', ''0%''])'
                default: {}
            required:
            - template
            type: object
          status:
            description: What Poolkeeper last observed.
            properties:
              observedGeneration:
                description: The generation of the spec that this describes.
                type: integer
              replicas:
                description: Workers that are not Draining.
                type: integer
              readyReplicas:
                description: Active workers.
                type: integer
              drainingReplicas:
                description: Workers that were chosen for removal and are still running.
                type: integer
              selector:
                description: The label selector for the pool's pods.
                type: string
              currentVersion:
                type: string
                description: The last version that was rolled out in full.
              targetVersion:
                type: string
                description: The version that the spec asks for.
              versions:
                description: The versions that are wanted, or still have pods.
                items:
                  description: A version that is wanted, or still has pods.
                  properties:
                    name:
                      description: The version's name.
                      type: string
                    state:
                      description: Current, Ramping (being rolled out) or Draining (being replaced).
                      type: string
                    replicas:
                      description: Its workers that are not Draining.
                      type: integer
                    readyReplicas:
                      description: Its Active workers.
                      type: integer
                    drainingReplicas:
                      description: Its workers that were chosen for removal and are still running.
                      type: integer
                  required:
                  - name
                  - state
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              workflowId:
                type: string
                description: The Temporal workflow that keeps this pool.
              conditions:
                description: Ready, Progressing, Degraded and Stalled.
                items:
                  description: One aspect of the pool's state.
                  properties:
                    type:
                      description: Ready, Progressing, Degraded or Stalled.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, as one word for programs.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      type: integer
                    lastTransitionTime:
                      description: When status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              applied:
                additionalProperties:
                  description: The outcome of the last apply of one object.
                  properties:
                    uid:
                      description: The object's UID. Empty if it was never applied.
                      type: string
                    render:
                      description: A hash of what was sent.
                      type: string
                    fields:
                      description: A digest of Poolkeeper's fields as the server returned them.
                      type: string
                    at:
                      description: When it was sent.
                      format: date-time
                      type: string
                    repeats:
                      description: How often in a row the same was sent again. Further tries back off
                        by this.
                      type: integer
                    refusal:
                      description: Why the server did not take it.
                      properties:
                        reason:
                          description: The cause, as one word for programs.
                          type: string
                        message:
                          description: The cause, for people.
                          type: string
                      required:
                      - reason
                      - message
                      type: object
                  required:
                  - render
                  - at
                  type: object
                description: Poolkeeper's record of each rendered object, by cluster, kind and name.
                type: object
              failures:
                additionalProperties:
                  type: string
                description: The last error of each activity that is being retried.
                type: object
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a pool's name is used as a label value, so it can have at most 63 characters
          rule: size(self.metadata.name) <= 63
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workers.poolkeeper.dev
spec:
  group: poolkeeper.dev
  scope: Namespaced
  names:
    kind: Worker
    plural: workers
    singular: worker
    categories:
    - poolkeeper
  versions:
  - name: v1alpha1
    served: true
    storage: true
    selectableFields:
    - jsonPath: .spec.state
    - jsonPath: .spec.podName
    - jsonPath: .spec.nodeName
    additionalPrinterColumns:
    - name: Pool
      type: string
      jsonPath: .spec.pool
    - name: Pod
      type: string
      jsonPath: .spec.podName
    - name: State
      type: string
      jsonPath: .spec.state
    - name: Claims
      type: string
      jsonPath: .spec.claims
    - name: Version
      type: string
      jsonPath: .spec.version
      priority: 1
    - name: Address
      type: string
      jsonPath: .spec.address
      priority: 1
    - name: Node
      type: string
      jsonPath: .spec.nodeName
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: One pod of a WorkerPool, named by the pod's UID. Claim it to keep the pod from being
          removed.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Schedulers and workers write claims. Poolkeeper writes the rest.
            properties:
              pool:
                description: The WorkerPool that it belongs to.
                type: string
              version:
                description: The version of the pool's template that it runs.
                type: string
              cluster:
                description: The cluster that its pod is in.
                type: string
              podName:
                description: The name of its pod.
                type: string
              nodeName:
                default: ''
                description: The node that its pod is on.
                type: string
              address:
                default: ''
                description: Its pod's IP address.
                type: string
              capacity:
                type: integer
                description: The number of claims that it takes at once.
              state:
                enum:
                - Active
                - Unready
                - Draining
                - Lost
                type: string
                description: 'Active: it can be claimed. Unready: not for now. Draining: never again,
                  and its pod goes once it has no claims. Lost: its process has ended, and the work it
                  had claimed with it.'
              claims:
                default: []
                description: 'The work that it is doing. A worker is busy while it has claims. Add and
                  remove them with a JSON patch: a merge patch would erase other writers'' claims.'
                items:
                  maxLength: 253
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-list-type: set
            required:
            - pool
            - version
            - cluster
            - podName
            - state
            type: object
            x-kubernetes-validations:
            - message: only an Active worker can be claimed
              rule: (self.state == 'Active' && oldSelf.state == 'Active') || self.claims.all(c, c in oldSelf.claims)
            - message: the worker has no capacity for another claim
              rule: '!has(self.capacity) || size(self.claims) <= self.capacity || self.claims.all(c, c
                in oldSelf.claims)'
            - message: a Draining or Lost worker never returns to service
              rule: oldSelf.state in ['Active', 'Unready'] || self.state in [oldSelf.state, 'Lost']
        required:
        - spec
        type: object
