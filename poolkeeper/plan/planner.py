"""From what is seen to what should be done.

`plan` is pure, and makes no use of its earlier answers. The watchers run it to learn whether to
signal, the workflow to learn what to schedule, and each activity to pick its batch.
"""

from datetime import datetime

from poolkeeper.api import marks
from poolkeeper.api.names import LOCAL
from poolkeeper.plan import teardown
from poolkeeper.plan.census import Census, Group, take_census
from poolkeeper.plan.deployments import Deployments
from poolkeeper.plan.inventory import apply_missing, prune_unwanted
from poolkeeper.plan.objects import take_inventory
from poolkeeper.plan.plan import Plan
from poolkeeper.plan.records import keep_records
from poolkeeper.plan.rollout import Versions, identify, share_out
from poolkeeper.plan.status import Progress, report
from poolkeeper.plan.steps import AddFinalizer, RemoveFinalizer
from poolkeeper.plan.view import Pool, Unknown, View
from poolkeeper.plan.workload import Order, Patience, Workload, take_out_of_service

_WORKLOAD: Workload = Deployments()


def plan(view: View, now: datetime) -> Plan:
    result, pool = Plan(now), view.pool
    if isinstance(pool, Unknown):
        result.loading = True
    elif pool is None:
        _end(result, view, None)
    elif pool.status.workflow_id not in (None, view.ref.workflow_id):
        result.finished = True  # Another installation keeps this pool.
    elif pool.deleted_at:
        progress = _end(result, view, pool)
        if marks.FINALIZER in pool.finalizers and not result.of(RemoveFinalizer):
            report(result, view, pool, progress)
    elif marks.FINALIZER not in pool.finalizers:
        result.add(AddFinalizer())
        if pool.status.failures:
            report(result, view, pool, None)
    else:
        report(result, view, pool, _keep(result, view, pool))
    return result


def _keep(plan: Plan, view: View, pool: Pool) -> Progress | None:
    """The stages: size, rollout, place, workload, records."""
    census, revisions = take_census(view), view.revisions
    if isinstance(census, Unknown) or isinstance(revisions, Unknown):
        _keep_blind(plan, view, pool, census)
        return None

    size = 0 if pool.deleted_at else pool.spec.replicas
    versions = identify(plan, pool, revisions, census)
    shares = share_out(size, pool.spec.rollout, versions, census)
    orders = [
        order
        for order in _place(shares, census)
        if _is_running(plan, order)
        or (size and order.version == versions.current)
        or (not pool.deleted_at and order.version == versions.leading)
    ]
    if pool.deleted_at and not orders:
        teardown.remove_everything(plan, view)
        return None

    inventory = take_inventory(plan, view, pool, versions, orders, _WORKLOAD)
    applied = apply_missing(plan, view, pool, inventory)
    prune_unwanted(plan, view, inventory)
    patience = Patience(pool.spec.drain.patience, pool.deleted_at)
    for order in orders:
        replaced = order.version != versions.leading
        _WORKLOAD.steer(plan, order, take_out_of_service(plan, order, patience, replaced))
    keep_records(plan, view, pool.spec.capacity)
    return Progress(versions, census, sorted({o.version for o in orders}), inventory, applied)


def _keep_blind(plan: Plan, view: View, pool: Pool, census: Census | Unknown) -> None:
    """With an input missing: repair objects at their last known size, and destroy nothing."""
    revisions = view.revisions
    for unknown in (census, revisions):
        if isinstance(unknown, Unknown):
            plan.cannot_see(unknown)
    templates = {} if isinstance(revisions, Unknown) else revisions
    versions: Versions = identify(plan, pool, templates, None)
    orders = [
        Order(LOCAL, version.name, version.replicas + version.draining_replicas, Group())
        for version in pool.status.versions
    ]
    if not plan.loading and not isinstance(revisions, Unknown):
        apply_missing(
            plan, view, pool, take_inventory(plan, view, pool, versions, orders, _WORKLOAD)
        )
    keep_records(plan, view, pool.spec.capacity)


def _end(plan: Plan, view: View, pool: Pool | None) -> Progress | None:
    orphaning = teardown.is_orphaning(view)
    if isinstance(orphaning, Unknown):
        plan.cannot_see(orphaning)
        if pool is not None:
            keep_records(plan, view, pool.spec.capacity)
    elif orphaning:
        teardown.leave_running(plan, view)
    elif pool is None:
        teardown.clean_up_after(plan, view)
    else:
        return _keep(plan, view, pool)
    return None


def _place(shares: dict[str, int], census: Census) -> list[Order]:
    return [Order(LOCAL, v, size, census.group(LOCAL, v)) for v, size in sorted(shares.items())]


def _is_running(plan: Plan, order: Order) -> bool:
    """A version keeps its objects until its pods have stopped, or their grace period is over."""
    stopping = [pod.gone_by for pod in order.group.dead if pod.gone_by and not pod.finished]
    if order.size or order.group.members:
        return True
    return bool(stopping) and not plan.has_passed(max(stopping))
