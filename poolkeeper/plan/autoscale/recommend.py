"""How many workers one reading of a pool's queues calls for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from poolkeeper.plan.autoscale.demand import Backlog, Recommendation
from poolkeeper.plan.steps import count
from poolkeeper.plan.workers import WorkerPod


@dataclass(frozen=True)
class Rule:
    jobs_per_worker: int = 1
    spare: int = 0
    keeps_busy_workers: bool = False
    """Set where a draining worker would go on taking jobs, so that only idle ones can go."""


def running_jobs(backlog: Backlog, workers: Sequence[WorkerPod]) -> int:
    return max(backlog.running, sum(worker.jobs for worker in workers))


def recommend(
    rule: Rule, backlog: Backlog, workers: Sequence[WorkerPod], size: int, throughput: float
) -> Recommendation:
    """`workers` are those that are not Draining, so starting pods count as supply. `throughput` is
    the most jobs a second that one worker has been seen to take."""
    running = running_jobs(backlog, workers)
    needed = math.ceil((backlog.waiting + running) / rule.jobs_per_worker)
    demand = f"{backlog.waiting} waiting + {running} running, {rule.jobs_per_worker} each"
    candidates = [(needed, demand)]

    # These keep workers, and add none beyond the first, because they say nothing of how many more.
    if backlog.rate > 0:
        by_rate = math.ceil(round(backlog.rate / throughput, 6)) if throughput else size
        keeping_up = f"keeping up with {backlog.rate:.3g} jobs a second"
        candidates.append((max(min(by_rate, size - rule.spare), 1), keeping_up))
    if backlog.has_due_jobs or any(worker.check and worker.check.holds_jobs for worker in workers):
        candidates.append((1, "scheduled jobs"))
    kept = sum(w.is_in_doubt or (w.busy and rule.keeps_busy_workers) for w in workers)
    candidates.append((min(kept, size - rule.spare), f"{count(kept, 'worker')} that may be busy"))

    needed, demand = max(candidates, key=lambda candidate: candidate[0])
    spare = f", and {rule.spare} spare" if rule.spare else ""
    return Recommendation(needed + rule.spare, demand + spare)
