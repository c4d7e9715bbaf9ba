"""Which batches may start now."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from poolkeeper.plan.result import Batch
from poolkeeper.plan.steps import STATUS_LANE

_FIRST_DELAY = timedelta(milliseconds=50)
_LONGEST_DELAY = timedelta(seconds=30)
_STATUS_GIVES_WAY_FOR = timedelta(seconds=1)


@dataclass(frozen=True)
class _Rest:
    fingerprint: str
    delay: timedelta
    until: datetime
    summary: str


class Lanes:
    """Each lane runs one batch at a time, the most urgent first.

    A batch that is planned again unchanged has not worked. It rests, for longer each time, while
    the others in its lane go ahead. The status gives way to all other work for a moment, since
    that work is about to outdate it.
    """

    def __init__(self) -> None:
        self.running: dict[str, Batch] = {}
        self._rests: dict[tuple[str, str], _Rest] = {}
        self._status_due_since: datetime | None = None

    def admit(self, batches: list[Batch], now: datetime) -> list[Batch]:
        """Mark as running, and return, the batches to start."""
        planned = {(batch.lane, batch.action): batch.fingerprint for batch in batches}
        self._rests = {k: r for k, r in self._rests.items() if planned.get(k) == r.fingerprint}
        status_due = any(batch.lane == STATUS_LANE for batch in batches)
        self._status_due_since = (self._status_due_since or now) if status_due else None
        admitted = []
        for batch in batches:
            if batch.lane == STATUS_LANE and self._status_gives_way(now):
                continue
            rest = self._rests.get((batch.lane, batch.action))
            if batch.lane not in self.running and (rest is None or rest.until <= now):
                self.running[batch.lane] = batch
                admitted.append(batch)
        return admitted

    def release(self, batch: Batch, now: datetime) -> None:
        del self.running[batch.lane]
        if batch.lane == STATUS_LANE:
            self._status_due_since = None
        before = self._rests.get((batch.lane, batch.action))
        delay = min(before.delay * 2, _LONGEST_DELAY) if before else _FIRST_DELAY
        rest = _Rest(batch.fingerprint, delay, now + delay, batch.summary)
        self._rests[batch.lane, batch.action] = rest

    def tried(self) -> list[str]:
        return [rest.fingerprint for rest in self._rests.values()]

    def next_retry(self) -> datetime | None:
        return rest.until if (rest := self._next_rest()) else None

    def next_to_retry(self) -> str:
        return rest.summary if (rest := self._next_rest()) else ""

    def _next_rest(self) -> _Rest | None:
        # The end of a batch brings a new plan anyway, so whatever waits for one needs no timer.
        waiting = {*self.running, STATUS_LANE} if self.running else set()
        idle = (rest for (lane, _), rest in self._rests.items() if lane not in waiting)
        return min(idle, key=lambda rest: rest.until, default=None)

    def _status_gives_way(self, now: datetime) -> bool:
        waited = now - (self._status_due_since or now)
        return bool(self.running) and waited < _STATUS_GIVES_WAY_FOR
