"""From one pool's or version's readings over time to the demand that the planner reads.

The readings stay in memory, as an HPA's do, so that jobs which leave the size alone cost no write.
A new operator therefore waits a whole `scaleDownAfter` before it shrinks a pool.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from poolkeeper.activities.errors import ExternalError
from poolkeeper.plan.autoscale.demand import UNCHANGED, Backlog, Demand, Queue, Recommendation
from poolkeeper.plan.autoscale.follow import Follow
from poolkeeper.plan.autoscale.recommend import recommend, running_jobs
from poolkeeper.plan.view import Unknown
from poolkeeper.plan.workers import WorkerPod


class DemandHistory:
    def __init__(self) -> None:
        self.demand: Demand | Unknown = Unknown()
        self._recent: deque[tuple[float, Recommendation]] = deque()
        """Each is larger than all later ones, so the first is the highest."""
        self._size, self._failures = 0, 0

    def note_reading(
        self,
        follow: Follow,
        at: float,
        backlogs: Mapping[Queue, Backlog],
        workers: Sequence[WorkerPod],
    ) -> None:
        total = sum(backlogs.values(), Backlog())
        latest = recommend(follow.rule, total, workers, follow.size)
        # A pool keeps its size for the whole delay after it has grown, and after an outage.
        if follow.size > self._size or isinstance(self.demand, Unknown):
            self._add(at, Recommendation(follow.size, UNCHANGED))
        self._add(at, latest)
        while self._recent[0][0] < at - follow.scale_down_after.total_seconds():
            self._recent.popleft()
        self._size, self._failures = follow.size, 0
        found = frozenset(queue.name for queue, backlog in backlogs.items() if backlog.exists)
        running, highest = running_jobs(total, workers), self._recent[0][1]
        self.demand = Demand(
            follow.queues, total.waiting, running, latest, highest, follow.size, found
        )

    def note_failure(self, follow: Follow, error: ExternalError) -> None:
        """A single failure may be transient, so it only keeps the pool from shrinking."""
        self._failures += 1
        if self._failures > 1:
            self.demand = Unknown(str(error), error.reason)
        elif isinstance(self.demand, Demand):
            self.demand = replace(self.demand, highest=Recommendation(follow.size, UNCHANGED))

    def _add(self, at: float, recommendation: Recommendation) -> None:
        while self._recent and self._recent[-1][1].size <= recommendation.size:
            self._recent.pop()
        self._recent.append((at, recommendation))
