apiVersion: actions.summerwind.dev/v1alpha1
kind: RunnerDeployment
metadata: {name: legacy, namespace: ci}
spec:
  template:
    metadata:
      labels: {team: tools}
    spec:
      organization: example-org
      labels: [large]
      image: summerwind/actions-runner:latest
      ephemeral: false
      dockerMTU: 1400
      dockerdContainerResources:
        limits: {memory: 2Gi}
      nodeSelector: {kubernetes.io/arch: arm64}
      resources:
        requests: {cpu: 500m}
      env:
        - {name: RUNNER_GRACEFUL_STOP_TIMEOUT, value: "90"}
        - {name: NPM_TOKEN, value: canary-env}
      volumeMounts:
        - {name: work, mountPath: /runner/_work}
      volumes:
        - {name: work, emptyDir: {}}
---
apiVersion: actions.summerwind.dev/v1alpha1
kind: HorizontalRunnerAutoscaler
metadata: {name: legacy, namespace: ci}
spec:
  scaleTargetRef: {name: legacy}
  minReplicas: 0
  maxReplicas: 8
  scaleDownDelaySecondsAfterScaleOut: 300
  metrics:
    - type: TotalNumberOfQueuedAndInProgressWorkflowRuns
      repositoryNames: [app, site]
  scheduledOverrides:
    - {startTime: "2030-01-05T00:00:00Z", endTime: "2030-01-07T00:00:00Z", minReplicas: 0}
    - startTime: "2021-05-01T00:00:00+09:00"
      endTime: "2021-05-03T00:00:00+09:00"
      recurrenceRule: {frequency: Weekly}
      minReplicas: 2
