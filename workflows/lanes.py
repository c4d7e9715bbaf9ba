"""Which batches may start now."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from poolkeeper.plan.plan import Batch

_FIRST_DELAY = timedelta(milliseconds=50)
_LONGEST_DELAY = timedelta(seconds=30)


@dataclass(frozen=True)
class _Rest:
    fingerprint: str
    delay: timedelta
    until: datetime


class Lanes:
    """Each lane runs one batch at a time, the most urgent first.

    A batch that is planned again unchanged has not worked. It rests, for longer each time, while
    the others in its lane go ahead.
    """

    def __init__(self) -> None:
        self.running: dict[str, Batch] = {}
        self._rests: dict[tuple[str, str], _Rest] = {}

    def admit(self, batches: list[Batch], now: datetime) -> list[Batch]:
        """Mark as running, and return, the batches to start."""
        planned = {(batch.lane, batch.action): batch.fingerprint for batch in batches}
        self._rests = {k: r for k, r in self._rests.items() if planned.get(k) == r.fingerprint}
        admitted = []
        for batch in batches:
            rest = self._rests.get((batch.lane, batch.action))
            if batch.lane not in self.running and (rest is None or rest.until <= now):
                self.running[batch.lane] = batch
                admitted.append(batch)
        return admitted

    def release(self, batch: Batch, now: datetime) -> None:
        del self.running[batch.lane]
        before = self._rests.get((batch.lane, batch.action))
        delay = min(before.delay * 2, _LONGEST_DELAY) if before else _FIRST_DELAY
        self._rests[batch.lane, batch.action] = _Rest(batch.fingerprint, delay, now + delay)

    def next_retry(self) -> datetime | None:
        idle = (rest for (lane, _), rest in self._rests.items() if lane not in self.running)
        return min((rest.until for rest in idle), default=None)
