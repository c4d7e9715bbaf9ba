"""The seam between Poolkeeper and wherever single workers get their work."""

from datetime import datetime
from typing import Protocol

from poolkeeper.activities.cache.collection import Expectation
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.view import Record, WorkerInfo


class Registry(Protocol):
    """Every write may be repeated, or land late, without harm.

    A worker is idle for good once a live listing shows it retired and not busy.
    """

    async def register(
        self, ref: PoolRef, worker: str, listing: WorkerInfo, existing: Record | None
    ) -> Expectation:
        """Create or correct a record. Claims stay, and a retired worker stays retired."""

    async def retire(self, ref: PoolRef, record: Record) -> Expectation:
        """Let it take no new work, for good. Of this and a claim, only one can come first."""

    async def report_lost(self, ref: PoolRef, record: Record, now: datetime) -> Expectation:
        """Tell whoever holds its claims that their work has died, unless the record has changed."""

    async def deregister(self, ref: PoolRef, record: Record) -> Expectation:
        """Remove the record, unless it has changed: a fresh claim must not vanish with it."""
