apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: jobs, namespace: ci}
spec:
  chart:
    spec: {chart: gha-runner-scale-set}
  values:
    githubConfigUrl: https://git.example.test/enterprises/example
    githubConfigSecret: github-app
    containerMode:
      type: kubernetes
      kubernetesModeWorkVolumeClaim:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: ci-copying, namespace: argocd}
spec:
  destination: {namespace: ci}
  source:
    chart: gha-runner-scale-set
    helm:
      releaseName: copying
      values: |
        githubConfigUrl: https://github.com/example-org
        githubConfigSecret: github-app
        minRunners: 1
        containerMode: {type: kubernetes-novolume}
