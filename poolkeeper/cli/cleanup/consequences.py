"""What removing a pool by hand costs: the work that it ends, and what nothing will clean up."""

from poolkeeper.activities.cache.readers import read_pod, read_registry
from poolkeeper.api import keys
from poolkeeper.api.names import LOCAL
from poolkeeper.api.systems.temporal import TemporalRegistry
from poolkeeper.api.worker import WorkerState
from poolkeeper.cli.cleanup.leftovers import Remains
from poolkeeper.plan.steps import count
from poolkeeper.plan.view import RegistryObject, Stage

# Kubernetes removes the last two by itself.
_NOT_OTHERS = {keys.FINALIZER, "orphan", "foregroundDeletion"}


def work_at_risk(remains: Remains) -> dict[str, str]:
    """By pod, why it is not known to be idle. No answer is never read as idle."""
    workers = {worker["metadata"]["name"]: worker["spec"] for worker in remains.workers}
    risks = {}
    for pod in filter(None, map(read_pod, remains.pods)):
        if not pod.alive or pod.stage in (Stage.UNSCHEDULED, Stage.PENDING):
            continue
        if pod.uid not in workers:
            risks[pod.name] = "may be busy; Kubernetes has no record of its work"
        elif held := workers[pod.uid]["claims"]:
            risks[pod.name] = f"is busy with {', '.join(held)}"
    # Those in other clusters are not deleted from here, but an operator that returns sweeps them.
    for worker in workers.values():
        if worker["cluster"] != LOCAL and worker["claims"] and worker["state"] != WorkerState.LOST:
            where = f"{worker['podName']} in cluster {worker['cluster']}"
            risks[where] = f"is busy with {', '.join(worker['claims'])}"
    for name in _other_clusters(remains) - {worker["cluster"] for worker in workers.values()}:
        risks[f"any pod in cluster {name}"] = "may be busy; Kubernetes has no record of its work"
    return risks


def _other_clusters(remains: Remains) -> set[str]:
    rows = remains.pool.status.clusters if remains.pool else ()
    held = {cluster["metadata"]["name"] for cluster in remains.clusters}
    return held | {row.name for row in rows if row.identity}


def left_behind(remains: Remains, *, keep_pods: bool) -> list[str]:
    ref, lines = remains.ref, []
    if keep_pods and (remains.parent or remains.pods or remains.workers):
        again = f"poolkeeper remove-finalizers {ref.name} -n {ref.namespace}"
        lines.append(
            f"{count(len(remains.pods), 'pod')}, {count(len(remains.workers), 'Draining Worker')}"
            f" and all that was rendered; to remove them later, run `{again}`"
        )
    elif not remains.parent and any("deletionTimestamp" not in p["metadata"] for p in remains.pods):
        selector = keys.selector(ref.labels())
        lines.append(f"pods whose ConfigMap has gone; if they stay, delete all that has {selector}")
    lines += [_in_registry(remains, obj) for obj in map(read_registry, remains.registries)]

    status = remains.pool.status if remains.pool else None
    lines += [
        f"its pods and objects in cluster {name}; to remove them, run there"
        f" `kubectl delete configmap {ref.parent} -n {ref.namespace}`,"
        f" and take {keys.FINALIZER} off any one-shot pods"
        for name in sorted(_other_clusters(remains))
    ]
    if status and status.pending_deletions_total:
        owed = count(status.pending_deletions_total, "owed deletion")
        lines.append(f"{owed}: {', '.join(row.target for row in status.pending_deletions)}")
    lines += [f"any finalizer on {what}, which you may not list" for what in remains.unread]
    if others := {*(remains.pool.finalizers if remains.pool else ())} - _NOT_OTHERS:
        lines.append(f"the pool itself, which is also held by {', '.join(sorted(others))}")
    return lines


def _in_registry(remains: Remains, registry: RegistryObject) -> str:
    ref, spec = remains.ref, registry.spec
    if isinstance(spec.settings, TemporalRegistry):
        status = remains.pool.status if remains.pool else None
        versions = ", ".join(version.name for version in status.versions) if status else ""
        name = status.connection.deployment_name if status and status.connection else "of the pool"
        return (
            f"the Worker Deployment {name} at {spec.settings.address}, with its routing, its"
            f" versions{versions and f' ({versions})'} and the manager {ref.manager_identity};"
            " workflows pinned to a version wait while it has no pods"
        )
    what = "runners" if spec.system.runners else "workers' records"
    return (
        f"its {what} at {getattr(spec, spec.type).url}; remove them there, or keep"
        f" WorkerRegistry {registry.name} so that {ref.installation} does when it is back"
    )
