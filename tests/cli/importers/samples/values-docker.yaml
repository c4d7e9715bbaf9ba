githubConfigUrl: https://github.com/example-org/app
githubConfigSecret:
  github_token: canary-token
runnerScaleSetName: docker
maxRunners: 5
containerMode:
  type: dind
githubServerTLS:
  certificateFrom:
    configMapKeyRef: {name: authority, key: root.crt}
  runnerMountPath: /usr/local/share/ca-certificates/
controllerServiceAccount: {namespace: arc, name: controller}
