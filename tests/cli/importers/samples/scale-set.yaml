# As the chart would render it.
apiVersion: actions.github.com/v1alpha1
kind: AutoscalingRunnerSet
metadata:
  name: builders
  namespace: ci
  labels:
    actions.github.com/scale-set-name: builders
spec:
  githubConfigUrl: https://github.com/example-org
  githubConfigSecret: github-app
  runnerGroup: trusted
  runnerScaleSetName: Big-Builders
  runnerScaleSetLabels: [gpu, self-hosted]
  minRunners: 2
  maxRunners: 20
  listenerTemplate:
    spec:
      containers: [{name: listener}]
  proxy:
    https: {url: "http://proxy.example.test:3128", credentialSecretRef: proxy}
    noProxy: [.svc, 10.0.0.0/8]
  template:
    spec:
      restartPolicy: OnFailure
      serviceAccountName: builders-gha-rs-no-permission
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:2.330.0
          command: [/home/runner/run.sh]
