"""Measuring the operator's reaction time: how long each step stays in a pool's plan."""

from poolkeeper.activities import clock
from poolkeeper.activities.metrics import REACTION
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import STATUS_LANE, Action


class ReactionTimer:
    """Times one pool by its watch events, so it does not matter which replica performs a step."""

    def __init__(self) -> None:
        self._first_event: float | None = None
        self._last_event: float | None = None
        self._planned_at: dict[tuple[Action, str], float] = {}

    def note_event(self) -> None:
        self._last_event = clock.now().timestamp()
        self._first_event = self._first_event or self._last_event

    def note_fast_path(self, plan: Plan) -> float:
        """Start timing a partial plan's steps. Return the Unix time of the last event."""
        since = self._last_event or clock.now().timestamp()
        for step in plan.steps:
            self._planned_at.setdefault((step.action, step.key), since)
        return since

    def note_plan(self, plan: Plan) -> float:
        """Record the steps that have ended. Return the Unix time of the plan's first event."""
        now = clock.now().timestamp()
        first, last = self._first_event or now, self._last_event or now
        self._first_event = self._last_event = None
        keys = {(step.action, step.key) for step in plan.steps if step.lane != STATUS_LANE}
        before = self._planned_at
        self._planned_at = {key: before.pop(key, first) for key in keys}
        if not plan.loading:
            for (action, _), since in before.items():
                REACTION.record(last - since, action=action.value)
        return first
