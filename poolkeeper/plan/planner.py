"""From what is seen to what should be done.

`plan` is pure, and makes no use of its earlier answers. The watchers run it to learn whether to
signal, the workflow to learn what to schedule, and each activity to pick its batch.
"""

from datetime import datetime

from poolkeeper.api import keys
from poolkeeper.api.names import LOCAL
from poolkeeper.plan.cleanup import teardown
from poolkeeper.plan.cleanup.abandon import hear_requests
from poolkeeper.plan.cleanup.deletions import owe_deregistrations
from poolkeeper.plan.clusters.access import hidden
from poolkeeper.plan.clusters.lifecycle import keep_tenancies
from poolkeeper.plan.clusters.references import check_needs
from poolkeeper.plan.desired import DesiredState
from poolkeeper.plan.registration.binding import bind, check_fields, rebind
from poolkeeper.plan.registration.finalizers import hold_outside_registry
from poolkeeper.plan.registration.records import keep_records
from poolkeeper.plan.resources.apply import apply_missing, prune_unwanted
from poolkeeper.plan.resources.inventory import take_inventory
from poolkeeper.plan.resources.limits import fit_in_status
from poolkeeper.plan.result import Plan
from poolkeeper.plan.rollout import by_replicas, by_routing
from poolkeeper.plan.rollout.versions import Versions, identify
from poolkeeper.plan.scaling.disruption import meet_disruptions, protect_all
from poolkeeper.plan.status.report import Progress, report
from poolkeeper.plan.steps import AddFinalizer, RemoveFinalizer, RemovePodFinalizer
from poolkeeper.plan.view import Pool, Unknown, View
from poolkeeper.plan.workers import Group, WorkersByVersion, group_workers
from poolkeeper.plan.workloads.base import DesiredVersion
from poolkeeper.plan.workloads.one_shot import bury


def plan(view: View, now: datetime) -> Plan:
    result, pool = Plan(now), view.pool
    if isinstance(pool, Unknown):
        result.loading = True
    elif pool is None:
        _look_after(result, view, None)
    elif pool.status.workflow_id not in (None, view.ref.workflow_id):
        result.finished = True  # Another installation keeps this pool.
    elif keys.FINALIZER in pool.finalizers or pool.deleted_at:
        progress = _look_after(result, view, pool)
        if keys.FINALIZER in pool.finalizers and not result.of(RemoveFinalizer):
            report(result, view, pool, progress)
    else:
        result.add(AddFinalizer())
        if pool.status.failures:
            report(result, view, pool, None)
    return result


def _look_after(plan: Plan, view: View, pool: Pool | None) -> Progress | None:
    for name, cluster in sorted(view.clusters.items()):
        plan.add(*(RemovePodFinalizer(name, pod) for pod in cluster.unlabelled))
    if pool is not None and pool.deleted_at and rebind(plan, view, pool):
        return None
    progress = None
    orphaning = teardown.is_orphaning(view) if pool is None or pool.deleted_at else False
    if isinstance(orphaning, Unknown):
        plan.cannot_see(orphaning)
        if pool is not None:
            keep_records(plan, view, pool)
    elif orphaning:
        teardown.leave_running(plan, view)
    else:
        if pool is None:
            teardown.clean_up_after(plan, view)
        else:
            progress = _keep(plan, view, pool)
        keep_tenancies(plan, view, progress.layout if progress else None)
    if pool is not None:
        owe_deregistrations(plan, view, pool)
        hear_requests(plan, view, pool)
    return progress


def _keep(plan: Plan, view: View, pool: Pool) -> Progress | None:
    """The stages: size, rollout and place, which give the layout; then workload, and records."""
    if pool.deleted_at and teardown.has_nothing_to_drain(view, pool):
        teardown.remove_everything(plan, view)
        return None
    if pool.unreadable and not pool.deleted_at:
        plan.fault("InvalidSpec", f"spec.{pool.unreadable} cannot be parsed; correct it")
        keep_records(plan, view, pool)
        return None
    if pool.profile.registry_type is None:
        bind(plan, view, pool)
        return None
    check_fields(plan, pool)
    census, revisions = group_workers(view), view.revisions
    if isinstance(census, Unknown) or isinstance(revisions, Unknown):
        _keep_blind(plan, view, pool, census)
        return None

    if pool.profile.has_external_records:
        hold_outside_registry(plan, view, pool)
    versions = identify(plan, pool, revisions)
    stage = by_routing if pool.profile.is_routed else by_replicas
    layout: DesiredState | None = stage.lay_out(plan, view, pool, versions, census)
    if layout is None:
        return None
    unburied = pool.spec.is_one_shot and bury(plan, view, pool)
    if pool.deleted_at and not (layout.orders or layout.owes or unburied or hidden(view)):
        teardown.remove_everything(plan, view)
        return None

    inventory = take_inventory(plan, view, pool, versions, layout)
    fit_in_status(plan, pool, inventory)
    # Its teardown may have begun, before something went out of reach. That is not to be undone.
    wound_down = pool.deleted_at is not None and not layout.orders
    applied = wound_down or apply_missing(plan, view, pool, inventory)
    prune_unwanted(plan, view, inventory)
    meet_disruptions(plan, view, pool, layout, versions.templates)
    _steer(plan, view, layout, versions)
    keep_records(plan, view, pool)
    return Progress(versions.target, layout, inventory, applied)


def _steer(plan: Plan, view: View, layout: DesiredState, versions: Versions) -> None:
    for order in layout.orders:
        layout.workload.steer(plan, order)
        where = "" if order.cluster == LOCAL else f" in cluster {order.cluster}"
        for refusal in filter(None, (rs.failure for rs in order.group.replica_sets if rs.wanted)):
            plan.fault("PodsRefused", f"{order.version}{where}: {refusal}")
        if where and (template := versions.templates.get(order.version)):
            manifest = layout.workload.render(view.ref, order, template)
            check_needs(plan, order, manifest.body if manifest else template)


def _keep_blind(plan: Plan, view: View, pool: Pool, census: WorkersByVersion | Unknown) -> None:
    """With an input missing: repair local objects at their last known size, and destroy nothing."""
    revisions = view.revisions
    for unknown in (census, revisions):
        if isinstance(unknown, Unknown):
            plan.cannot_see(unknown)
    if pool.spec.is_one_shot:
        bury(plan, view, pool)
    protect_all(plan, view, pool)
    # The status has each version's size only as a whole, which says nothing of one cluster's part.
    repairable = not pool.profile.is_routed and view.clusters.keys() == {LOCAL}
    repairable &= not pool.deleted_at or any(pod.alive for _, pod in view.pods())
    if repairable and not (plan.loading or isinstance(revisions, Unknown)):
        versions = identify(plan, pool, revisions)
        layout = DesiredState(by_replicas.workload_to_render(view, pool), versions.accepted)
        layout.orders = [
            DesiredVersion(LOCAL, row.name, row.replicas + row.draining_replicas, Group())
            for row in pool.status.versions
        ]
        inventory = take_inventory(plan, view, pool, versions, layout)
        fit_in_status(plan, pool, inventory)
        apply_missing(plan, view, pool, inventory)
    keep_records(plan, view, pool)
