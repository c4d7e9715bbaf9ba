"""What to do about each reason that a pool, registry or cluster gives."""

_RETRY = "apply a fixed template, or `poolkeeper retry` or `poolkeeper abort` the rollout"
_PODS = "`kubectl describe` the pods that `poolkeeper status POOL` shows, and read their logs"
_FIXES = {
    "InvalidSpec": "correct the field that is named",
    "VersionReused": "give the changed template a new spec.version",
    "KindNotAllowed": "remove the entry, or add its kind to the chart's `allowedKinds`",
    "UnknownKind": "install the kind's CRD, or correct its apiVersion",
    "Conflict": "delete the object that is in the way, or use another name",
    "QuotaExceeded": "raise the namespace's ResourceQuota",
    "Forbidden": "give the operator that right, or satisfy the admission policy",
    "NamespaceTerminating": "none is needed: the pool is deleted with its namespace",
    "PodsRefused": "satisfy the quota or admission policy that is named",
    "PodsCrashing": _PODS,
    "PodsEvicted": "look for pressure on the nodes, and check the pods' resource requests",
    "WaitingForPods": _PODS,
    "RollingOut": _PODS,
    "RemovingPods": "look for a dead node, or another finalizer on the pods",
    "WaitingForBusyWorkers": "let the jobs end, release stale claims, or set spec.drain.timeout",
    "WaitingForPromotion": "`poolkeeper promote` or `poolkeeper abort` the rollout",
    "ReadFailed": "check the operator's rights, and the API server",
    "GateFailed": _RETRY,
    "DeadlineExceeded": _RETRY,
    "RolloutAborted": "apply the earlier template, or `poolkeeper retry` the rollout",
    "RegistryNotFound": "create the WorkerRegistry in the pool's namespace",
    "RegistryMoved": "restore the registry's settings, or create a new pool",
    "RegistryUnreachable": "check its address, its certificate, and the network on the way",
    "RegistryFailing": "read the registry's own log",
    "SecretNotFound": "create that Secret",
    "SecretInvalid": "correct the Secret; `kubectl explain workerregistry.spec` lists its keys",
    "CredentialsRefused": "put working credentials in the registry's or cluster's Secret",
    "NamespaceNotFound": "create that namespace, in Temporal or in the remote cluster",
    "RateLimited": "wait, or use credentials with a higher limit",
    "LimitReached": "wait, or raise the limit that is named",
    "BusyUnknown": "check what is named; `poolkeeper status POOL --ask` asks each worker",
    "StopIntakeFailing": "check spec.drain.stopIntake, and any NetworkPolicy in front of the pods",
    "LibraryMissing": "use Poolkeeper's image, or install the extra that is named",
    "DemandUnknown": "check the registry's webhook and poll settings, and its token's permissions",
    "ClusterNotFound": "create the WorkerCluster, and check the chart's `rbac.remoteClusters`",
    "ClusterUnreachable": "bring the cluster back; if it is permanently lost, `poolkeeper abandon`",
    "ClusterChanged": "restore its kubeconfig, or `poolkeeper abandon` it and use a new name",
    "KubeconfigInvalid": "put a whole kubeconfig in the cluster's Secret",
    "KubeconfigRefused": "use inline credentials, or add to the chart's `allowedExecPlugins`",
    "ExecPluginFailed": "check that the command is in the operator's image, and has its identity",
    "NamespaceNotAllowed": "add the namespace to the WorkerCluster's allowedNamespaces",
    "NoNamespaces": "add a namespace to the WorkerCluster's allowedNamespaces",
    "TemporalUnreachable": "bring back the operator's Temporal; the pool then resumes by itself",
}


def fix_for(reason: str, otherwise: str = "fix the cause that is named") -> str:
    return _FIXES.get(reason, otherwise)
