"""Deciding which of a plan's batches the workflow may start."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from poolkeeper.plan.backoff import Backoff
from poolkeeper.plan.payloads import Batch
from poolkeeper.plan.steps import STATUS_LANE

_RETRY = Backoff(first=0.05, longest=30)
_STATUS_WAITS_FOR = timedelta(seconds=1)


@dataclass(frozen=True)
class _Retry:
    batch: Batch
    attempts: int
    at: datetime


class Lanes:
    """Each lane runs one batch at a time, the most urgent first.

    A batch that is planned again unchanged has had no effect, so it backs off while other batches
    in its lane run. Most status writes wait briefly for the other lanes.
    """

    def __init__(self) -> None:
        self.running: dict[str, Batch] = {}
        self._retries: dict[tuple[str, str], _Retry] = {}
        self._status_due_since: datetime | None = None

    def admit(self, batches: list[Batch], now: datetime) -> list[Batch]:
        """Mark as running, and return, the batches to start."""
        planned = {(batch.lane, batch.action): batch.fingerprint for batch in batches}
        retries = self._retries.items()
        self._retries = {key: r for key, r in retries if planned.get(key) == r.batch.fingerprint}
        status_due = any(batch.lane == STATUS_LANE for batch in batches)
        self._status_due_since = (self._status_due_since or now) if status_due else None
        status_may_wait = now - (self._status_due_since or now) < _STATUS_WAITS_FOR
        admitted = []
        for batch in batches:
            if batch.waits_for_other_lanes and self.running and status_may_wait:
                continue
            retry = self._retries.get((batch.lane, batch.action))
            if batch.lane not in self.running and (retry is None or retry.at <= now):
                self.running[batch.lane] = batch
                admitted.append(batch)
        return admitted

    def finish(self, batch: Batch, now: datetime) -> None:
        del self.running[batch.lane]
        if batch.lane == STATUS_LANE:
            self._status_due_since = None
        before = self._retries.get((batch.lane, batch.action))
        attempts = before.attempts + 1 if before else 0
        at = now + timedelta(seconds=_RETRY.delay(attempts))
        self._retries[batch.lane, batch.action] = _Retry(batch, attempts, at)

    def tried(self) -> list[str]:
        return [retry.batch.fingerprint for retry in self._retries.values()]

    def next_retry(self) -> tuple[datetime, str] | None:
        """Return the time of the next retry that needs a timer, and the timer's summary."""
        # The workflow observes when a batch ends, so a lane that waits for one needs no timer.
        idle = (retry for retry in self._retries.values() if not self._is_behind(retry.batch))
        first = min(idle, key=lambda retry: retry.at, default=None)
        return (first.at, f"wait to try again: {first.batch.summary}") if first else None

    def _is_behind(self, batch: Batch) -> bool:
        return batch.lane in self.running or (batch.waits_for_other_lanes and bool(self.running))
