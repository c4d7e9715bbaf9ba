"""Moving into and out of other clusters, and saying how the pool stands in each."""

from poolkeeper.api.kinds import CONFIG_MAP, WORKER_CLUSTER
from poolkeeper.api.names import LOCAL
from poolkeeper.api.status import PlacementStatus
from poolkeeper.plan.clusters.access import (
    hidden,
    is_allowed,
    is_held,
    is_wanted,
    recorded_identity,
)
from poolkeeper.plan.clusters.placement import has_failed_over, unreachable_since
from poolkeeper.plan.desired import DesiredState
from poolkeeper.plan.resources.apply import existing
from poolkeeper.plan.resources.limits import has_room_for_hold
from poolkeeper.plan.result import Deletion, Plan
from poolkeeper.plan.steps import Action, Prune, SetFinalizer, deletion_failure_key, lane_of
from poolkeeper.plan.view import Parent, Pool, Unknown, View


def keep_tenancies(plan: Plan, view: View, layout: DesiredState | None) -> None:
    """Run after the other stages, even those that could not see enough to give a layout."""
    for name in sorted(view.clusters.keys() - {LOCAL}):
        if is_wanted(view, name):
            _move_in(plan, view, name)
        else:
            _move_out(plan, view, name, layout)
    if isinstance(pool := view.pool, Pool):
        rows = (_row(plan, view, pool, name, layout) for name in sorted(view.clusters))
        plan.findings["clusters"] = [row for row in rows if row is not None]


def is_clear_of_others(plan: Plan, view: View) -> bool:
    """Whether every other cluster is confirmed to hold nothing of the pool, and has been let go."""
    others = view.clusters.keys() - {LOCAL}
    if view.worker_clusters == Unknown() or hidden(view):
        return False
    return all(_is_vacant(plan, view, name) and not is_held(view, name) for name in others)


def release_clusters(plan: Plan, view: View) -> bool:
    """For a pool that leaves its pods running. Returns whether that is done."""
    held = [view.worker_cluster(name) for name in sorted(view.clusters) if is_held(view, name)]
    plan.add(*(SetFinalizer(WORKER_CLUSTER, found, held=False) for found in held if found))
    return not held and view.worker_clusters != Unknown()


def remove_anchor(plan: Plan, view: View, name: str) -> None:
    """For a cluster in which nothing is to run any more. All else there goes with its anchor."""
    anchor = view.parent(name)
    held = any(cluster == name and pod.one_shot.has_finalizer for cluster, pod in view.pods())
    if isinstance(anchor, Parent) and not (anchor.terminating or held):
        plan.add(Prune(name, CONFIG_MAP, anchor))


def _move_in(plan: Plan, view: View, name: str) -> None:
    found = view.worker_cluster(name)
    if blind := view.clusters[name].unsynced:
        _cannot_see(plan, name, blind)
    elif found and not is_held(view, name):
        if found.terminating:
            plan.fault("ClusterNotFound", f"WorkerCluster {name} is being deleted")
        elif has_room_for_hold(plan, WORKER_CLUSTER.name, found):
            plan.add(SetFinalizer(WORKER_CLUSTER, found, held=True, cluster=name))


def _move_out(plan: Plan, view: View, name: str, layout: DesiredState | None) -> None:
    pool, lane = view.pool if isinstance(view.pool, Pool) else None, lane_of(name)
    if pool and not pool.deleted_at and name in pool.spec.weights and not is_allowed(view, name):
        message = f"WorkerCluster {name} does not have this namespace in its allowedNamespaces"
        plan.fault("NamespaceNotAllowed", message)
    target = f"the objects and pods in cluster {name}"
    if blind := hidden(view).get(name):
        _cannot_see(plan, name, blind)
        plan.deletions.append(Deletion(target, blind.cause, lane))
        found = view.worker_cluster(name)
        if found and not (is_held(view, name) or found.terminating):
            plan.add(
                SetFinalizer(WORKER_CLUSTER, found, held=True, cluster=name)
            )  # It was stripped.
        return
    if view.clusters[name].unsynced:
        return  # Nothing was ever made there.

    if layout and name not in layout.clusters:
        remove_anchor(plan, view, name)
    if _is_vacant(plan, view, name):
        # The status forgets it first: a terminating WorkerCluster goes with its last hold.
        found = view.worker_cluster(name)
        if found and is_held(view, name) and not recorded_identity(view, name):
            plan.add(SetFinalizer(WORKER_CLUSTER, found, held=False, cluster=name))
    elif pool:
        keys = f"{lane}/{Action.PRUNE_RESOURCES}", deletion_failure_key(lane)
        failure = next(filter(None, map(pool.status.failures.get, keys)), None)
        if failure or any(owed.target == target for owed in pool.status.pending_deletions):
            cause = failure.message if failure else "waiting for its pods to finish and go"
            plan.deletions.append(Deletion(target, cause, lane))
            plan.hand_over([step for step in plan.of(Prune) if step.cluster == name])


def _cannot_see(plan: Plan, name: str, blind: Unknown) -> None:
    cause = blind.cause and f"cluster {name}: {blind.cause}"
    if "forbidden" in cause:
        cause += "; is the namespace there, with its RoleBinding?"
    plan.cannot_see(Unknown(cause, blind.reason))


def _is_vacant(plan: Plan, view: View, name: str) -> bool:
    """A pod that outstays its grace period is on a dead node, and is waited for no longer."""
    pods = [pod for cluster, pod in view.pods() if cluster == name]
    objects = any(cluster == name for cluster, _, _ in existing(view))
    stopped = all(
        not pod.one_shot.has_finalizer and plan.has_passed(pod.deletion_timestamp, "pods to stop")
        for pod in pods
    )
    return stopped and not objects and not isinstance(view.parent(name), Parent)


def _row(
    plan: Plan, view: View, pool: Pool, name: str, layout: DesiredState | None
) -> PlacementStatus | None:
    cluster, found = view.clusters[name], view.worker_cluster(name)
    in_use = is_held(view, name) or (
        name in hidden(view) if cluster.unsynced else cluster.has_objects
    )
    if not (is_wanted(view, name) or in_use) or cluster.abandoned:
        return None
    row = pool.placed(name) or PlacementStatus(name=name)
    seen = found.status.identity if found and not cluster.unsynced and is_held(view, name) else None
    left = not (is_wanted(view, name) or cluster.unsynced) and _is_vacant(plan, view, name)
    changes: dict[str, object] = {
        "identity": None if left else recorded_identity(view, name) or seen,
        "unreachable_since": unreachable_since(plan, view, pool, name),
        "failed_over": has_failed_over(plan, view, pool, name),
    }
    if layout:
        changes["share"] = layout.shares.get(name, 0)
    if cluster.unsynced and name != LOCAL:
        changes["ready_replicas"] = 0
    elif layout:
        groups = layout.census.within(name).groups.values()
        serving = [member for group in groups for member in group.serving]
        pods = sum(len(group.members) for group in groups)
        changes |= {"replicas": len(serving), "ready_replicas": sum(m.active for m in serving)}
        changes["draining_replicas"] = pods - len(serving)
    return row.model_copy(update=changes)
