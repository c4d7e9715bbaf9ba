"""Naming what a deletion waits for: someone else's finalizer, or a pod that does not stop."""

from datetime import datetime, timedelta

from poolkeeper.api.kinds import CONFIG_MAP
from poolkeeper.api.names import LOCAL
from poolkeeper.plan.result import Decisions, Problem, Timer, Wait
from poolkeeper.plan.view import Parent, Pool, View

# Controllers usually remove their finalizers within moments.
_PATIENCE = timedelta(seconds=30)


def report_blocked_deletions(view: View, now: datetime) -> Decisions:
    parents = ((name, view.parent(name)) for name in sorted(view.clusters))
    objects = view.rendered() + [(c, CONFIG_MAP, p) for c, p in parents if isinstance(p, Parent)]
    for cluster, kind, found in objects:
        if found.deleted_at and found.held_by:
            held = f"waits for the finalizer {', '.join(found.held_by)}"
            message = f"the deletion of {kind.name} {found.name}{_where(cluster)} {held}"
            yield from _wait(message, found.deleted_at, now)
    # A deleted pool stays for its one-shot pods, each of which keeps its finalizer until it stops.
    is_deleted = isinstance(view.pool, Pool) and view.pool.deleted_at
    stopping = [
        (pod.deletion_timestamp, pod.name, pod.node, cluster)
        for cluster, pod in (view.pods() if is_deleted else ())
        if pod.deletion_timestamp and pod.one_shot.has_finalizer and not pod.finished
    ]
    for due, name, node, cluster in sorted(stopping)[:1]:
        yield from _wait(
            f"waiting for pod {name} on node {node}{_where(cluster)} to stop", due, now
        )


def _wait(message: str, due: datetime, now: datetime) -> Decisions:
    yield (timer := Timer(due + _PATIENCE, "a deletion to complete"))
    if timer.has_fired(now):
        yield Problem("DeletionBlocked", message)
    else:
        yield Wait("WaitingForDeletions", message, ready_meanwhile=True, in_background=True)


def _where(cluster: str) -> str:
    return "" if cluster == LOCAL else f" in cluster {cluster}"
