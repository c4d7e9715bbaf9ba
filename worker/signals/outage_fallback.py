"""What the operator does without a workflow while Temporal is down. All other work waits."""

import asyncio

from poolkeeper.activities import clock
from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.effects.pool import set_status
from poolkeeper.activities.effects.runners import unregister_runners
from poolkeeper.activities.effects.workers import drain_terminating_workers
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.payloads import BatchInput
from poolkeeper.plan.status.report import with_condition
from poolkeeper.plan.steps import REGISTRY_LANE, STATUS_LANE, WriteStatus
from poolkeeper.worker.signals.outage import Outage

_CONCURRENT_REPORTS = 8


class OutageFallback:
    def __init__(self, cache: Cache) -> None:
        self._cache, self._report_limit = cache, asyncio.Semaphore(_CONCURRENT_REPORTS)

    async def drain_and_report(self, ref: PoolRef, error: str) -> None:
        """Drain the workers of terminating pods, and set the pool's Stalled condition."""
        batch = BatchContext(self._cache, BatchInput(ref, REGISTRY_LANE))
        await drain_terminating_workers(batch)
        await unregister_runners(batch, only_terminating=True)
        await self._report(ref, error)

    async def report_queued_pool(self, ref: PoolRef, outage: Outage) -> None:
        """Report the error of other pools: a signal for this one would delay urgent signals."""
        async with self._report_limit:
            if outage.is_confirmed():
                await self._report(ref, outage.error)

    async def _report(self, ref: PoolRef, error: str) -> None:
        batch = BatchContext(self._cache, BatchInput(ref, STATUS_LANE))
        # Another replica may have reached Temporal meanwhile, so that no work is left.
        pool, planning = batch.pool, self._cache.planning
        if pool is None or not (await planning.recent(batch.view)).steps:
            return
        old = pool.status.condition("Stalled")
        if old is None or old.status != "True" or old.observed_generation != pool.generation:
            cause = "TemporalUnreachable", f"cannot signal the pool's workflow: {error}"
            new = with_condition(pool.status, "Stalled", True, *cause, pool.generation, clock.now())
            await set_status(batch, pool, [WriteStatus(new)])
