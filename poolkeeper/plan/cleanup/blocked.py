"""Naming the deleted objects that someone else's finalizer keeps."""

from datetime import datetime, timedelta

from poolkeeper.api.kinds import CONFIG_MAP
from poolkeeper.api.names import LOCAL
from poolkeeper.plan.result import Decisions, Problem, Timer, Wait
from poolkeeper.plan.view import Parent, View

# Controllers usually remove their finalizers within moments.
_PATIENCE = timedelta(seconds=30)


def report_blocked_deletions(view: View, now: datetime) -> Decisions:
    parents = ((name, view.parent(name)) for name in sorted(view.clusters))
    objects = view.rendered() + [(c, CONFIG_MAP, p) for c, p in parents if isinstance(p, Parent)]
    for cluster, kind, found in objects:
        if found.deleted_at and found.held_by:
            where = "" if cluster == LOCAL else f" in cluster {cluster}"
            held = f"waits for the finalizer {', '.join(found.held_by)}"
            message = f"the deletion of {kind.name} {found.name}{where} {held}"
            timer = Timer(found.deleted_at + _PATIENCE, "another controller's finalizer")
            yield timer
            if timer.has_fired(now):
                yield Problem("DeletionBlocked", message)
            else:
                yield Wait("WaitingForFinalizers", message, ready_meanwhile=True)
