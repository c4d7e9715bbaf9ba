"""Starting and ending a pool's use of other clusters, and the status row of each cluster."""

from datetime import datetime

from poolkeeper.api.kinds import CONFIG_MAP, WORKER_CLUSTER
from poolkeeper.api.names import LOCAL
from poolkeeper.api.status import PlacementStatus
from poolkeeper.plan.cleanup.deletions import cluster_deletion, prune, retried_cleanup
from poolkeeper.plan.clusters import access
from poolkeeper.plan.clusters.access import has_finalizer, is_wanted, unreachable_clusters
from poolkeeper.plan.clusters.placement import failover_timer, has_failed_over, unreachable_since
from poolkeeper.plan.desired import DesiredState
from poolkeeper.plan.resources.limits import add_finalizer
from poolkeeper.plan.result import Decisions, Problem, StatusUpdate, Timer
from poolkeeper.plan.steps import SetFinalizer
from poolkeeper.plan.view import Parent, Pool, Unknown, View


def manage_clusters(view: View, desired: DesiredState | None, now: datetime) -> Decisions:
    """This stage also runs when there is no desired state, because an input is missing."""
    for name in sorted(view.clusters.keys() - {LOCAL}):
        yield from _join(view, name) if is_wanted(view, name) else _leave(view, name, desired, now)
    if isinstance(pool := view.pool, Pool):
        names = [name for name in sorted(view.clusters) if _is_in_use(view, name)]
        yield from (failover_timer(view, pool, name, now) for name in names)
        yield StatusUpdate({"clusters": [_status(view, pool, n, desired, now) for n in names]})


def has_left_all_clusters(view: View, now: datetime) -> bool:
    """Whether every other cluster is confirmed to have nothing of the pool, nor its finalizer."""
    if view.worker_clusters == Unknown() or unreachable_clusters(view):
        return False
    others = view.clusters.keys() - {LOCAL}
    return all(_is_empty(view, name, now) and not has_finalizer(view, name) for name in others)


def remove_parent(view: View, name: str) -> Decisions:
    """For a cluster in which nothing is to run. Kubernetes deletes all else with the parent."""
    parent = view.parent(name)
    has_pods = any(cluster == name and pod.one_shot.has_finalizer for cluster, pod in view.pods())
    if isinstance(parent, Parent) and not (parent.terminating or has_pods):
        yield prune(view, name, CONFIG_MAP, parent)


def _join(view: View, name: str) -> Decisions:
    found = view.worker_cluster(name)
    if cause := view.clusters[name].unsynced:
        yield _with_cluster_name(name, cause)
    elif found and not has_finalizer(view, name):
        if found.terminating:
            yield Problem("ClusterNotFound", f"WorkerCluster {name} is being deleted")
        else:
            yield add_finalizer(WORKER_CLUSTER, found, name)


def _leave(view: View, name: str, desired: DesiredState | None, now: datetime) -> Decisions:
    pool, found = view.pool if isinstance(view.pool, Pool) else None, view.worker_cluster(name)
    is_named = pool and not pool.deleted_at and name in pool.spec.weights
    if is_named and not access.is_allowed(view, name):
        message = f"WorkerCluster {name} does not have this namespace in its allowedNamespaces"
        yield Problem("NamespaceNotAllowed", message)
    if cause := unreachable_clusters(view).get(name):
        yield from (_with_cluster_name(name, cause), cluster_deletion(name, cause.cause))
        if found and not (has_finalizer(view, name) or found.terminating):
            yield SetFinalizer(WORKER_CLUSTER, found, True, name)  # Someone removed the finalizer.
    if view.clusters[name].unsynced:
        return

    if desired and name not in desired.clusters:
        yield from remove_parent(view, name)
    if not _is_empty(view, name, now):
        yield Timer(_pods_stop_at(view, name, now), "pods to stop")
        yield from filter(None, [retried_cleanup(view, name)])
    # The status drops the identity first: a terminating WorkerCluster goes with its last finalizer.
    elif found and has_finalizer(view, name) and not access.recorded_identity(view, name):
        yield SetFinalizer(WORKER_CLUSTER, found, False, name)


def _with_cluster_name(name: str, unknown: Unknown) -> Unknown:
    cause = unknown.cause and f"cluster {name}: {unknown.cause}"
    hint = "; is the namespace there, with its RoleBinding?" if "forbidden" in cause else ""
    return Unknown(cause + hint, unknown.reason)


def _pods_stop_at(view: View, name: str, now: datetime) -> datetime | None:
    """A pod that outlasts its grace period is on a dead node, and is not waited for any longer."""
    pods = [pod for cluster, pod in view.pods() if cluster == name]
    if any(pod.one_shot.has_finalizer or not pod.deletion_timestamp for pod in pods):
        return None
    return max((pod.deletion_timestamp or now for pod in pods), default=now)


def _is_empty(view: View, name: str, now: datetime) -> bool:
    has_objects = any(cluster == name for cluster, _, _ in view.rendered())
    has_stopped = (stop_at := _pods_stop_at(view, name, now)) is not None and stop_at <= now
    return has_stopped and not has_objects and not isinstance(view.parent(name), Parent)


def _is_in_use(view: View, name: str) -> bool:
    cluster = view.clusters[name]
    has_objects = name in unreachable_clusters(view) if cluster.unsynced else cluster.has_objects
    in_use = is_wanted(view, name) or has_finalizer(view, name) or has_objects
    return in_use and not cluster.abandoned


def _status(
    view: View, pool: Pool, name: str, desired: DesiredState | None, now: datetime
) -> PlacementStatus:
    unsynced, found = view.clusters[name].unsynced, view.worker_cluster(name)
    live = found.status.identity if found and not unsynced and has_finalizer(view, name) else None
    has_left = not (is_wanted(view, name) or unsynced) and _is_empty(view, name, now)
    changes: dict[str, object] = {
        "identity": None if has_left else access.recorded_identity(view, name) or live,
        "unreachable_since": unreachable_since(view, pool, name, now),
        "failed_over": has_failed_over(view, pool, name, now),
    }
    if desired:
        changes["share"] = desired.replicas_by_cluster.get(name, 0)
    if unsynced and name != LOCAL:
        changes["ready_replicas"] = 0
    elif desired:
        changes |= desired.workers.within(name).counts()
    elif pool.deleted_at and not (unsynced or any(c == name and p.alive for c, p in view.pods())):
        changes |= dict.fromkeys(("share", "replicas", "ready_replicas", "draining_replicas"), 0)
    return (pool.placed(name) or PlacementStatus(name=name)).model_copy(update=changes)
