"""Keeping a size between its minimum and its maximum, and saying why it is what it is."""

from dataclasses import dataclass

from poolkeeper.api.autoscale import ChosenSize
from poolkeeper.plan.autoscale.demand import Recommendation
from poolkeeper.plan.autoscale.schedules import Minimum
from poolkeeper.plan.result import Problem
from poolkeeper.plan.steps import count
from poolkeeper.plan.view import Pool

MAXIMUM_IS_ZERO = Problem("CannotGrow", "work is waiting, and spec.autoscale.max is 0")


@dataclass(frozen=True)
class Bounds:
    minimum: Minimum
    maximum: int

    def clamp(self, size: int) -> int:
        return max(min(size, self.maximum), self.minimum.size)

    def explain(self, wanted: Recommendation, before: ChosenSize, pool: Pool) -> ChosenSize:
        """The reason changes only with the size or the spec, so that jobs cost no write."""
        size, why = self.clamp(wanted.size), wanted.demand
        if (
            size == before.size
            and before.reason
            and pool.status.observed_generation == pool.generation
        ):
            return ChosenSize(size=size, reason=before.reason)
        if size > wanted.size:
            why = f"the minimum of {self.minimum.source}"
        elif size < wanted.size:
            why = f"the maximum, for {why}"
        return ChosenSize(size=size, reason=f"{count(size, 'worker')}: {why}")
