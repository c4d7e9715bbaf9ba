"""What can be planned while an input is missing. Nothing is destroyed on an unknown input."""

from datetime import datetime

from poolkeeper.api.names import LOCAL
from poolkeeper.plan.desired import DesiredState, DesiredVersion
from poolkeeper.plan.registration.binding import bind_registry
from poolkeeper.plan.registration.records import reconcile_records
from poolkeeper.plan.resources.apply import apply_objects
from poolkeeper.plan.resources.inventory import Inventory, list_objects, new_revision
from poolkeeper.plan.resources.limits import beyond_status_limit
from poolkeeper.plan.result import Decisions, StatusUpdate
from poolkeeper.plan.rollout.by_routing import new_target
from poolkeeper.plan.rollout.versions import Versions, identify_versions
from poolkeeper.plan.routing import VersionState
from poolkeeper.plan.scaling.protection import protect_all
from poolkeeper.plan.validation import validate
from poolkeeper.plan.view import Pool, Unknown, View
from poolkeeper.plan.workers import VersionGroup, WorkersByVersion
from poolkeeper.plan.workloads.job_pods import adopt_job_pods
from poolkeeper.plan.workloads.kinds import workload_of
from poolkeeper.plan.workloads.one_shot import remove_finished_pods


def needs_partial_plan(pool: Pool) -> bool:
    return pool.is_frozen or pool.profile.registry_type is None


def plan_partially(
    view: View, pool: Pool, workers: WorkersByVersion | Unknown, now: datetime
) -> Decisions:
    if pool.profile.registry_type is None and not pool.is_frozen:
        yield bind_registry(view, pool)
        return
    revisions = view.revisions
    unknown = [found for found in (workers, revisions) if isinstance(found, Unknown)]
    yield from (*validate(pool), *unknown, *protect_all(view, pool))
    if pool.spec.is_one_shot:
        yield from remove_finished_pods(view, pool, None, now)
        yield from adopt_job_pods(view, pool)
    has_failed = all(found.cause for found in unknown)
    if has_failed and (rollout := pool.status.rollout):
        # The rollout now waits for that input, and not for its version, so its deadline stops.
        yield StatusUpdate({"rollout": rollout.model_copy(update={"waiting_since": None})})
    if has_failed and not isinstance(revisions, Unknown) and _is_repairable(view, pool):
        yield from _repair(view, pool, identify_versions(pool, revisions), now)
    yield from reconcile_records(view, pool, now)


def start_new_version(
    view: View, pool: Pool, versions: Versions, workers: WorkersByVersion, now: datetime
) -> Decisions:
    """Just after a routing change, a router may take seconds to answer. New pods need not wait."""
    desired = new_target(view, pool, versions, workers, now)
    workload = workload_of(view, pool, versions.templates, now)
    rendered = [workload.render(d, versions.templates[d.version]) for d in desired.versions]
    if versions.target not in versions.revisions:
        rendered.append(new_revision(view, pool, versions))
    manifests = {manifest.key: manifest for manifest in rendered if manifest}
    if manifests and not beyond_status_limit(pool, list(manifests))[0]:
        yield from apply_objects(view, pool, desired, Inventory(manifests), now)


def _is_repairable(view: View, pool: Pool) -> bool:
    if pool.is_frozen:
        return False
    # The status has each version's total size, which says nothing of one cluster's part.
    has_known_sizes = not pool.profile.is_routed and view.clusters.keys() == {LOCAL}
    return has_known_sizes and (not pool.deleted_at or any(pod.alive for _, pod in view.pods()))


def _repair(view: View, pool: Pool, versions: Versions, now: datetime) -> Decisions:
    """Restore missing objects, with each version at the size that the status last recorded.

    The status may still list an old version that has been removed, so such a version needs pods."""
    running = {pod.version for _, pod in view.pods() if pod.alive}
    last_known = [
        DesiredVersion(LOCAL, row.name, row.replicas + row.draining_replicas, VersionGroup())
        for row in pool.status.versions
        if row.state != VersionState.DRAINING or row.name in running
    ]
    desired = DesiredState(versions.accepted, last_known)
    workload = workload_of(view, pool, versions.templates, now)
    inventory = list_objects(view, pool, versions, desired, workload)
    yield from (*versions.problems, *inventory.problems)
    yield from apply_objects(view, pool, desired, inventory, now)
