"""The end of a pool, once no pod of it needs draining."""

from poolkeeper.api import keys
from poolkeeper.api.names import LOCAL
from poolkeeper.plan.cleanup.abandon import has_given_up_registry
from poolkeeper.plan.clusters.access import hidden
from poolkeeper.plan.clusters.lifecycle import is_clear_of_others, release_clusters, remove_anchor
from poolkeeper.plan.registration.finalizers import let_go
from poolkeeper.plan.registration.records import deregistration
from poolkeeper.plan.resources.apply import Inventory, prune_unwanted
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import (
    Drain,
    KeepOrphans,
    Protect,
    RecordStep,
    RemoveFinalizer,
    RemovePodFinalizer,
)
from poolkeeper.plan.view import Parent, Pool, Unknown, View


def is_orphaning(view: View) -> bool | Unknown:
    """Whether the pool's deletion is meant to leave its pods running."""
    anchor, revisions = view.parent(LOCAL), view.revisions
    if isinstance(anchor, Unknown):
        return anchor
    if isinstance(revisions, Unknown):
        return revisions
    return (
        (isinstance(view.pool, Pool) and "orphan" in view.pool.finalizers)
        or (anchor is not None and anchor.orphaned)
        # Deleting the anchor is how one says that what was orphaned may go after all.
        or (anchor is not None and any(not revision.owned for revision in revisions.values()))
    )


def has_nothing_to_drain(view: View, pool: Pool) -> bool:
    """For a pool that is being deleted: whether nothing could tell when its workers are idle."""
    if pool.profile.registry_type is None:
        return not (view.pods() or view.clusters[LOCAL].unsynced or hidden(view))
    # Its Workers go with its namespace, and their claims with them.
    claims_are_lost = pool.namespace_is_terminating and pool.profile.registry_type == "workers"
    return has_given_up_registry(pool) or (claims_are_lost and view.clusters.keys() != {LOCAL})


def leave_running(plan: Plan, view: View) -> None:
    """Deregister the workers, and keep all else."""
    anchor = view.parent(LOCAL)
    if isinstance(anchor, Parent) and not anchor.orphaned:
        plan.add(KeepOrphans(LOCAL, anchor))
    if _mark_the_used(plan, view):
        return
    if _deregister_all(plan, view) and not plan.steps and release_clusters(plan, view):
        _finish(plan, view)


def remove_everything(plan: Plan, view: View) -> None:
    """Delete what was rendered and deregister; then the pool's own anchor; then let the pool go."""
    prune_unwanted(plan, view, Inventory())
    if not _deregister_all(plan, view):
        return
    for name in sorted(view.clusters.keys() - {LOCAL}):
        remove_anchor(plan, view, name)
    if not plan.steps and is_clear_of_others(plan, view):
        remove_anchor(plan, view, LOCAL)
        if not plan.steps:
            _finish(plan, view)


def clean_up_after(plan: Plan, view: View) -> None:
    """The pool went without waiting for us, as when its finalizer is stripped.

    Its workers must leave the registry now, after which nothing can tell when a busy one is done.
    So if any is busy, or may be, the pods are left running as if they had been orphaned.
    """
    if isinstance(view.records, Unknown):
        plan.cannot_see(view.records)
        return
    records = [record for _, record in sorted(view.records.items())]
    anchor = view.parent(LOCAL)
    working = any(record.busy and record.lost_at is None for record in records)
    if claimable := [record for record in records if record.drainable]:
        plan.add(*(Drain(record) for record in claimable))
    elif isinstance(anchor, Parent) and (working or anchor.routed):
        plan.add(KeepOrphans(LOCAL, anchor))
    else:
        remove_everything(plan, view)


def _mark_the_used(plan: Plan, view: View) -> bool:
    """A pool that adopts a one-shot pod must give it no second job. True while any is unmarked."""
    records = {} if isinstance(view.records, Unknown) else view.records
    for cluster, pod in view.pods():
        if pod.alive and not pod.one_shot.used and pod.uid in records and records[pod.uid].used:
            plan.add(Protect(cluster, pod, busy=pod.protected, annotations=(), used=True))
    return bool(plan.of(Protect))


def _deregister_all(plan: Plan, view: View) -> bool:
    """And then let go of one-shot pods. Returns whether all that it takes can be seen."""
    if not isinstance(view.records, Unknown):
        records = [*(record for _, record in sorted(view.records.items())), *view.leftover_records]
        plan.add(*filter(None, map(deregistration, records)))
        if not plan.of(RecordStep):
            plan.add(
                *(
                    RemovePodFinalizer(cluster, pod)
                    for cluster, pod in view.pods()
                    if pod.one_shot.has_finalizer
                )
            )
    unknown = [x for x in (view.records, view.clusters[LOCAL].pods) if isinstance(x, Unknown)]
    for found in unknown:
        plan.cannot_see(found)
    return not unknown


def _finish(plan: Plan, view: View) -> None:
    if not let_go(plan, view):
        return
    if not isinstance(view.pool, Pool):
        plan.finished = True
    elif keys.FINALIZER in view.pool.finalizers:
        plan.add(RemoveFinalizer())
