"""How many workers one reading of a pool's queues calls for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from poolkeeper.plan.autoscale.demand import Backlog, Recommendation
from poolkeeper.plan.busy.reports import NO_ANSWER
from poolkeeper.plan.steps import count
from poolkeeper.plan.workers import WorkerPod

# Samples of the used slots miss short jobs, so a rate counts as jobs of this length.
_SHORT_JOB_SECONDS = 1


@dataclass(frozen=True)
class Rule:
    jobs_per_worker: int = 1
    spare: int = 0
    keeps_busy_workers: bool = False
    """Set where a drain could kill a job, or would not stop new ones, so only idle workers go."""


def running_jobs(backlog: Backlog, workers: Sequence[WorkerPod]) -> int:
    return max(backlog.running, sum(worker.jobs for worker in workers))


def recommend(
    rule: Rule, backlog: Backlog, workers: Sequence[WorkerPod], size: int
) -> Recommendation:
    """`workers` are those that are not Draining, so starting pods count as supply."""
    running = running_jobs(backlog, workers)
    needed = math.ceil((backlog.waiting + running) / rule.jobs_per_worker)
    demand = f"{backlog.waiting} waiting + {running} running, {rule.jobs_per_worker} each"
    if backlog.waiting and (silent := sum(map(_has_fallen_silent, workers))):
        needed, demand = needed + silent, f"{demand}, and {silent} that stopped answering"
    candidates = [(needed, demand)]

    # These keep workers, and add none beyond the first, because they say nothing of how many more.
    if backlog.rate > 0:
        by_rate = math.ceil(backlog.rate * _SHORT_JOB_SECONDS / rule.jobs_per_worker)
        keeping_up = f"keeping up with {backlog.rate:.3g} jobs a second"
        candidates.append((max(min(by_rate, size - rule.spare), 1), keeping_up))
    if backlog.has_due_jobs or any(worker.check and worker.check.holds_jobs for worker in workers):
        candidates.append((1, "scheduled jobs"))
    kept = sum(w.is_in_doubt or (w.busy and rule.keeps_busy_workers) for w in workers)
    candidates.append((min(kept, size - rule.spare), f"{count(kept, 'worker')} that may be busy"))

    needed, demand = max(candidates, key=lambda candidate: candidate[0])
    spare = f", and {rule.spare} spare" if rule.spare else ""
    return Recommendation(needed + rule.spare, demand + spare)


def _has_fallen_silent(worker: WorkerPod) -> bool:
    """A worker that has never answered is left out, or each new one could call for another."""
    cause = worker.check.cause if worker.check else None
    return cause is not None and cause.overdue and cause.reason == NO_ANSWER and cause.processes > 0
