"""Leaving a pool's signals to the replica that runs its workflow, until that replica falls silent.

Temporal keeps a workflow on one replica. A replica whose signal was not followed by an observation
of its own is therefore not that replica, and signals again only for work that stays undone.
"""

import asyncio
import math

from poolkeeper.activities import clock
from poolkeeper.api.names import PoolRef
from poolkeeper.api.status import PoolStatus
from poolkeeper.plan.result import Plan
from poolkeeper.plan.view import Pool, View

_URGENT_SECONDS, _OTHER_SECONDS = 2.0, 5.0


class SentSignals:
    """When this replica last signalled each pool's workflow."""

    def __init__(self) -> None:
        self.times: dict[PoolRef, float] = {}
        self.repeated = asyncio.Event()
        """Set when a signal follows an unanswered one, so that the run may have no worker."""


class Takeover:
    def __init__(self, sent: SentSignals, ref: PoolRef) -> None:
        self._sent, self._ref = sent, ref
        # By lane and action. A batch's fingerprint would never grow old in a pool that churns.
        self._due: dict[tuple[str, str], float] = {}
        self._status: PoolStatus | None = None

    def note_plan(self, view: View, plan: Plan) -> None:
        """A changed status shows that the workflow is at work, so only urgent work stays due."""
        status = view.pool.status if isinstance(view.pool, Pool) else None
        has_progressed, self._status = status != self._status, status
        kinds = {(step.lane, step.action.value, step.is_urgent) for step in plan.steps}
        now, before, self._due = clock.monotonic(), self._due, {}
        for lane, action, is_urgent in kinds:
            key, cannot_wait = (lane, action), is_urgent or plan.deadline_running
            due = now + (_URGENT_SECONDS if cannot_wait else _OTHER_SECONDS)
            if cannot_wait or not has_progressed:
                due = min(due, before.get(key, due))
            self._due[key] = min(due, self._due.get(key, due))
        if plan.finished:
            self._sent.times.pop(self._ref, None)

    def deferred_until(self, observed_at: float) -> float | None:
        """Return until when the plan is left to another replica, or None if it is not."""
        due = min(self._due.values(), default=math.inf)
        return due if self._is_unanswered(observed_at) and due > clock.monotonic() else None

    def note_signal(self, sent_at: float, observed_at: float) -> None:
        """From here on, the requeue alone decides when the signalled work is signalled again."""
        if self._is_unanswered(observed_at):
            self._sent.repeated.set()
        self._sent.times[self._ref] = sent_at
        self._due = dict.fromkeys(self._due, sent_at)

    @property
    def has_signalled(self) -> bool:
        return self._ref in self._sent.times

    def _is_unanswered(self, observed_at: float) -> bool:
        return self._sent.times.get(self._ref, -math.inf) > observed_at
