"""The planner's request to keep reading a pool's queues, and the size that a reading leads to."""

from dataclasses import dataclass
from datetime import timedelta

from poolkeeper.plan.autoscale.bounds import Bounds
from poolkeeper.plan.autoscale.demand import UNCHANGED, Demand, Queue, Recommendation
from poolkeeper.plan.autoscale.recommend import Rule
from poolkeeper.plan.result import Request


@dataclass(frozen=True)
class Follow(Request):
    """The pool is planned again only for a reading that `matters`."""

    version: str
    """Empty unless each version is sized on its own."""
    queues: tuple[Queue, ...]
    size: int
    """The present size."""
    bounds: Bounds
    rule: Rule
    scale_down_after: timedelta = timedelta()
    seen: frozenset[str] = frozenset()
    every: timedelta = timedelta()
    """Set to read more rarely than the system allows."""

    def choose(self, demand: Demand) -> Recommendation:
        """Grow to the latest recommendation, and shrink only to the highest recent one.

        Each replica has its own readings. None shrinks a pool before it has noted that pool's size,
        or it could undo another replica's scale-up for a burst that it has not seen.
        """
        if demand.latest.size >= self.size:
            return demand.latest
        if demand.highest.size < self.size <= demand.size:
            return demand.highest
        return Recommendation(self.size, UNCHANGED)

    def is_stuck(self, demand: Demand) -> bool:
        return demand.waiting > 0 and self.bounds.maximum == 0

    def matters(self, before: Demand, after: Demand) -> bool:
        resizes = self.bounds.clamp(self.choose(after).size) != self.size
        is_new = self.is_stuck(before) != self.is_stuck(after) or before.queues != after.queues
        return resizes or is_new or not after.found <= self.seen | before.found
