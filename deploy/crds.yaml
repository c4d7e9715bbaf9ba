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
                description: The number of workers that are not Draining. Under Temporal, for each running
                  version; and where a version has a scaler of its own, only the first version's starting
                  size.
                maximum: 100000
                minimum: 0
                type: integer
              registryRef:
                description: The WorkerRegistry from which the workers get their work. By default they
                  are registered as Worker objects. It cannot change.
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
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
                        $(poolkeeper.version), $(poolkeeper.deployment), $(poolkeeper.cluster), $(poolkeeper.temporalNamespace)
                        and $(poolkeeper.temporalDeployment) are replaced.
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
                    description: How long a removal, or the pool's deletion, waits for a busy worker or
                      for pinned workflows, such as 90s or 1h30m. Without it, the wait has no end.
                type: object
                default: {}
              rollout:
                description: How a new version replaces the old.
                properties:
                  strategy:
                    default: AllAtOnce
                    description: Progressive goes through steps. Manual waits for `poolkeeper promote`.
                    enum:
                    - AllAtOnce
                    - Progressive
                    - Manual
                    type: string
                  steps:
                    items:
                      description: One step of a Progressive rollout.
                      properties:
                        percent:
                          description: Under Temporal, the share of new workflows. Otherwise, the share
                            of replicas, rounded up.
                          maximum: 100
                          minimum: 1
                          type: integer
                        pause:
                          default: 0s
                          description: How long to stay at this step once it is reached.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 90s, 15m or 1h30m
                            rule: self.matches(r'^(0|([0-9]{1,6}(\.[0-9]{1,9})?(ns|us|ms|s|m|h))+)$')
                        gate:
                          description: Run once this step is reached. It must pass before the next.
                          properties:
                            workflowType:
                              description: The workflow's type. It is run once on each of the version's
                                workflow task queues.
                              maxLength: 255
                              minLength: 1
                              type: string
                            input:
                              description: Its one argument, as any JSON.
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - workflowType
                          type: object
                      required:
                      - percent
                      type: object
                    maxItems: 20
                    minItems: 1
                    type: array
                    x-kubernetes-validations:
                    - message: a step's percent cannot fall
                      rule: self.map(s, s.percent).isSorted()
                    description: The steps of a Progressive rollout. After the last, the new version gets
                      everything.
                  gate:
                    description: Must pass before the new version gets any work. Temporal only.
                    properties:
                      workflowType:
                        description: The workflow's type. It is run once on each of the version's workflow
                          task queues.
                        maxLength: 255
                        minLength: 1
                        type: string
                      input:
                        description: Its one argument, as any JSON.
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - workflowType
                    type: object
                  deadline:
                    default: 10m
                    description: The time allowed without progress, and for each gate. Pauses do not count.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches(r'^(0|([0-9]{1,6}(\.[0-9]{1,9})?(ns|us|ms|s|m|h))+)$')
                  onFailure:
                    default: Hold
                    description: 'What a failed gate or a missed deadline does: stay at the step, or give
                      everything back to the current version.'
                    enum:
                    - Hold
                    - Rollback
                    type: string
                  maxSurge:
                    maxLength: 6
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of workers, or a percentage such as 25%
                      rule: 'type(self) == int ? self >= 0 && self <= 100000 : self.matches(''^(0|[1-9][0-9]{0,3})%$'')'
                    description: Pods allowed above replicas during a rollout, draining ones included.
                      A percentage is rounded up. By default 25%. Not under Temporal.
                  maxUnavailable:
                    maxLength: 6
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of workers, or a percentage such as 25%
                      rule: 'type(self) == int ? self >= 0 && self <= 100000 : self.matches(''^(0|[1-9][0-9]{0,3})%$'')'
                    description: How far the Active workers may fall below replicas during a rollout.
                      A percentage is rounded down. By default 0. Not under Temporal.
                type: object
                x-kubernetes-validations:
                - message: maxSurge and maxUnavailable cannot both be zero
                  rule: '!(has(self.maxSurge) && string(self.maxSurge) in [''0'', ''0%''] && (!has(self.maxUnavailable)
                    || string(self.maxUnavailable) in [''0'', ''0%'']))'
                - message: the Progressive strategy needs steps, and no other takes them
                  rule: (has(self.strategy) && self.strategy == 'Progressive') == has(self.steps)
                default: {}
              sunset:
                description: When a version that no workflow needs any more is removed. Temporal only.
                properties:
                  scaleDownAfter:
                    default: 1h
                    description: From the time drained to stopping its pods. Until then, they answer queries
                      on its closed workflows, and going back to it is instant.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches(r'^(0|([0-9]{1,6}(\.[0-9]{1,9})?(ns|us|ms|s|m|h))+)$')
                  deleteAfter:
                    default: 24h
                    description: From the time drained to deleting it, here and in Temporal.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches(r'^(0|([0-9]{1,6}(\.[0-9]{1,9})?(ns|us|ms|s|m|h))+)$')
                type: object
              temporal:
                description: The pool's Worker Deployment in Temporal.
                properties:
                  deploymentName:
                    maxLength: 127
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_/]*$
                    type: string
                    description: Its name. By default, <namespace>/<pool>.
                  takeOverFrom:
                    maxLength: 1000
                    type: string
                    description: A manager identity that Poolkeeper may replace with its own.
                type: object
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: registryRef cannot change; make a new pool
              rule: has(self.registryRef) == has(oldSelf.registryRef) && (!has(self.registryRef) || self.registryRef
                == oldSelf.registryRef)
            - message: gates, sunset and temporal need a registryRef to a Temporal registry
              rule: has(self.registryRef) || !(has(self.sunset) || has(self.temporal) || has(self.rollout.gate)
                || (has(self.rollout.steps) && self.rollout.steps.exists(s, has(s.gate))))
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
                      description: Current, Ramping (being rolled out), Inactive (given no work) or Draining
                        (being replaced). Under Temporal also NotRegistered (never polled), Drained, Stopped
                        and Deleting.
                      type: string
                    hasServed:
                      description: Under Temporal, whether it has ever been given a share of the work.
                      type: boolean
                    wasCurrent:
                      description: Whether it has ever been current. Going back to such a version skips
                        steps and gates.
                      type: boolean
                    drainingSince:
                      format: date-time
                      type: string
                      description: Under Temporal, since when it has been kept for pinned workflows. drain.timeout
                        counts from here.
                    drainedAt:
                      format: date-time
                      type: string
                      description: Under Temporal, since when no workflow has needed it.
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
              rollout:
                description: The rollout that is under way.
                properties:
                  version:
                    description: The version being rolled out.
                    type: string
                  startedAt:
                    description: When it began, or was last retried.
                    format: date-time
                    type: string
                  step:
                    description: 0 before the first step, then the step's number, and one more for the
                      last move to 100%.
                    type: integer
                  percent:
                    description: The share that the version is meant to have now.
                    type: integer
                  reachedAt:
                    format: date-time
                    type: string
                    description: When this step's share was reached. Its pause counts from here.
                  gatePassed:
                    description: Whether this step's gate has passed.
                    type: boolean
                  waitingSince:
                    format: date-time
                    type: string
                    description: Since when it has waited without progress. The deadline counts from here.
                  mostReady:
                    description: The most workers that the version has had ready. One more is progress.
                    type: integer
                  failure:
                    description: Why it has stopped.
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
                  retry:
                    type: string
                    description: The last value of the retry annotation that was acted on.
                required:
                - version
                - startedAt
                type: object
              connection:
                description: How the pool's pods reach Temporal.
                properties:
                  address:
                    description: The frontend's HOST:PORT.
                    type: string
                  namespace:
                    description: The Temporal namespace.
                    type: string
                  deploymentName:
                    description: The Worker Deployment's name.
                    type: string
                  tls:
                    description: Whether it uses TLS.
                    type: boolean
                  serverName:
                    type: string
                    description: The name expected in the server's certificate.
                  secretName:
                    type: string
                    description: The Secret with the credentials.
                  secretKeys:
                    description: The keys of that Secret that are in use.
                    items:
                      type: string
                    type: array
                required:
                - address
                - namespace
                - deploymentName
                type: object
              managerIdentity:
                type: string
                description: Who alone may change the routing in Temporal.
              pendingDeletions:
                description: The oldest deletions elsewhere that are owed.
                items:
                  description: A deletion elsewhere that is owed, and is being retried.
                  properties:
                    target:
                      description: What is to be deleted.
                      type: string
                    since:
                      description: Since when.
                      format: date-time
                      type: string
                    lastError:
                      description: Why the last try failed.
                      type: string
                  required:
                  - target
                  - since
                  type: object
                type: array
              pendingDeletionsTotal:
                description: How many are owed in all.
                type: integer
              heldSecrets:
                description: The Secrets that may have this pool's finalizer.
                items:
                  type: string
                type: array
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
                  description: Why something could not be done.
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workerregistries.poolkeeper.dev
spec:
  group: poolkeeper.dev
  scope: Namespaced
  names:
    kind: WorkerRegistry
    plural: workerregistries
    singular: workerregistry
    categories:
    - poolkeeper
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Address
      type: string
      jsonPath: .spec.temporal.address
    - name: Temporal namespace
      type: string
      jsonPath: .spec.temporal.namespace
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Where the workers of the pools that name it get their work.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Where workers get their work.
            properties:
              temporal:
                description: A Temporal namespace, whose Worker Versioning routes work to a pool's versions.
                properties:
                  address:
                    description: The frontend's HOST:PORT, which both the operator and the pods must reach.
                    maxLength: 260
                    type: string
                    x-kubernetes-validations:
                    - message: must be HOST:PORT, without a scheme
                      rule: self.matches('^([A-Za-z0-9._-]+|\\[[0-9A-Fa-f:]+\\]):[0-9]{1,5}$')
                  namespace:
                    default: default
                    description: The Temporal namespace.
                    maxLength: 255
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9._]*$
                    type: string
                  secretRef:
                    description: A Secret with any of ca.crt, tls.crt with tls.key, and api-key. It is
                      reread when it changes.
                    properties:
                      name:
                        description: Its name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  tls:
                    description: TLS settings. With these, or with a Secret, the connection uses TLS.
                    properties:
                      serverName:
                        maxLength: 253
                        pattern: ^[A-Za-z0-9._-]+$
                        type: string
                        description: The name to expect in the server's certificate, if not the address's
                          host.
                    type: object
                required:
                - address
                type: object
            required:
            - temporal
            type: object
        required:
        - spec
        type: object
