"""Timing the operator from outside: how long each step stays in a pool's plan."""

import time

from poolkeeper.activities.metrics import REACTION
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import STATUS_LANE, Action


class Stopwatch:
    """One pool's. It goes by events alone, so it does not matter which replica does the step."""

    def __init__(self) -> None:
        self._first_event: float | None = None
        self._last_event: float | None = None
        self._called_for: dict[tuple[Action, str], float] = {}

    def note_event(self) -> None:
        self._last_event = time.time()
        self._first_event = self._first_event or self._last_event

    def note_part(self, plan: Plan) -> float:
        """For a plan that says nothing of other steps. Returns the time of the last event."""
        since = self._last_event or time.time()
        for step in plan.steps:
            self._called_for.setdefault((step.action, step.key), since)
        return since

    def note_plan(self, plan: Plan) -> float:
        """Returns the time of the first event that this plan answers."""
        now = time.time()
        first, last = self._first_event or now, self._last_event or now
        self._first_event = self._last_event = None
        keys = {(step.action, step.key) for step in plan.steps if step.lane != STATUS_LANE}
        before = self._called_for
        self._called_for = {key: before.pop(key, first) for key in keys}
        if not plan.loading:
            for (action, _), since in before.items():
                REACTION.record(last - since, action=action.value)
        return first
