"""When to signal again although nothing has changed: the workflow may have been terminated, or
have looked through a replica that lags."""

import time
from datetime import UTC, datetime

from poolkeeper.plan.result import PlanSummary
from poolkeeper.worker.signals.outage import Outage

_FIRST_REMINDER, _LAST_REMINDER, _LAST_RETRY = 2.0, 30.0, 4.0


class Requeue:
    def __init__(self) -> None:
        self._delay = _FIRST_REMINDER
        self._due = time.monotonic() + self._delay
        self.outage = Outage()

    def is_due(self, agenda: PlanSummary) -> bool:
        return bool(agenda.batches) and time.monotonic() >= self._due

    def note_plan(self, changed: bool, observed_at: float) -> None:
        if changed:
            self._delay = _FIRST_REMINDER
            self._due = min(self._due, time.monotonic() + self._delay)
        # A workflow that has only just looked is alive, and needs no reminder.
        self._due = max(self._due, observed_at + _FIRST_REMINDER)

    def note_signal(self, news: bool, error: str | None) -> None:
        self.outage.note_signal(error)
        if error is None:
            self._delay = _FIRST_REMINDER if news else min(self._delay * 2, _LAST_REMINDER)
        else:
            self._delay = min(0.5 + self.outage.seconds() / 4, _LAST_RETRY)
        self._due = time.monotonic() + self._delay

    def seconds_left(self, agenda: PlanSummary) -> float | None:
        """None if the pool is settled."""
        waits = [self._due - time.monotonic()] if agenda.batches else []
        if agenda.wake_at is not None:
            waits.append((agenda.wake_at - datetime.now(UTC)).total_seconds())
        return min(waits, default=None)
