"""Which pods a scale-down picks."""

import heapq

from poolkeeper.plan.desired import DesiredVersion
from poolkeeper.plan.result import Decisions
from poolkeeper.plan.steps import MarkForRemoval
from poolkeeper.plan.workers import WorkerPod


def pick_for_removal(desired: DesiredVersion) -> list[WorkerPod]:
    """The workers above the desired size: idle before unknown before busy, then the least ready,
    then those without a record, then the detached, and then the newest. Disrupted workers go
    before all of these, as `replace_disrupted` allows."""
    others = [worker for worker in desired.group.serving if not worker.disrupted]
    excess = len(others) + len(desired.postponed) - desired.size
    return heapq.nsmallest(excess, others, key=_inactive_first if desired.replaced else _idle_first)


def mark_for_removal(desired: DesiredVersion) -> Decisions:
    """A choice among workers waits until the busy sources have been asked about each."""
    if not desired.has_choice or all(worker.is_asked for worker in desired.group.serving):
        yield from (MarkForRemoval(desired.cluster, w.pod) for w in pick_for_removal(desired))


def _idle_first(worker: WorkerPod) -> tuple[object, ...]:
    pod = worker.pod
    newest_first = -pod.created_at.timestamp()
    return (
        worker.busy,
        not worker.is_in_doubt,
        pod.readiness,
        worker.record is not None,
        pod.attached,
        newest_first,
        pod.name,
    )


def _inactive_first(worker: WorkerPod) -> tuple[object, ...]:
    """A version that is being replaced is kept only for its Active workers."""
    return worker.active, *_idle_first(worker)
