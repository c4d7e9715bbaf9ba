"""Defines the Temporal activities: one for each `Action`, and four more."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from poolkeeper.activities import observe as observation
from poolkeeper.activities import tracing
from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.effects import resources, subscriptions, workers
from poolkeeper.activities.performing import BENIGN, begin_drain, perform, run_batch
from poolkeeper.plan.payloads import BatchInput, BatchResult, ObserveInput, ObserveResult
from poolkeeper.plan.steps import Action, Deregister, Prune, Unsubscribe, deletion_failure_key

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 2


def activities(cache: Cache) -> list[Callable[..., Any]]:
    @activity.defn
    async def observe(request: ObserveInput) -> ObserveResult:
        return await observation.observe(cache, request)

    @activity.defn(name="begin_drain")
    async def begin(request: BatchInput) -> int:
        return await begin_drain(cache, request)

    @activity.defn
    async def describe_debts(request: BatchInput) -> str:
        return await observation.describe_debts(cache, request)

    @activity.defn
    async def delete_remote(request: BatchInput) -> None:
        """Fail while any deletion is pending, so that the UI shows the cause and the retries."""
        batch = BatchContext(cache, request, deferred=True)
        with heartbeats(), tracing.pool_span("delete_remote", request.pool):
            await run_batch(batch, _complete_deletions, deletion_failure_key(request.lane))
        if left := await observation.describe_pending(cache, request):
            soon = timedelta(milliseconds=50) if batch.done else None
            raise ApplicationError(left, type="StillOwed", category=BENIGN, next_retry_delay=soon)

    actions = (_define(cache, action) for action in Action)
    return [observe, begin, describe_debts, delete_remote, *actions]


def _define(cache: Cache, action: Action) -> Callable[..., Any]:
    @activity.defn(name=action.value)
    async def run(request: BatchInput) -> int | BatchResult:
        with heartbeats():
            return await perform(cache, action.value, request)

    return run


async def _complete_deletions(batch: BatchContext) -> None:
    if await batch.planned(Deregister):
        await workers.deregister_workers(batch)
    if await batch.planned(Unsubscribe):
        await subscriptions.unsubscribe_pool(batch)
    if await batch.planned(Prune):
        await resources.prune_resources(batch)


@contextmanager
def heartbeats() -> Iterator[None]:
    """Send heartbeats, so that Temporal soon notices if this process dies."""

    async def beat() -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            activity.heartbeat()

    beating = asyncio.create_task(beat())
    try:
        yield
    except asyncio.CancelledError:
        why = activity.cancellation_details()
        if why is None or not (why.not_found or why.timed_out or why.worker_shutdown):
            raise
        # This cancellation is routine, but the SDK would log it as a failure, with a traceback.
        log.info("Stopped %s: Temporal no longer waits for it", activity.info().activity_type)
        raise ApplicationError("no longer awaited", type="GivenUp", category=BENIGN) from None
    finally:
        beating.cancel()
