"""Carries out an activity's batch, and then the batches that follow from it without a wait."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from poolkeeper.activities import metrics, tracing
from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.effects import (
    intake,
    job_pods,
    pods,
    pool,
    resources,
    routing,
    runners,
    subscriptions,
    workers,
)
from poolkeeper.activities.errors import CallError, InternalError
from poolkeeper.activities.observe import observe
from poolkeeper.activities.planning import is_large
from poolkeeper.activities.polling import wait_for_event
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.follow_on import follow_on, shared_lanes
from poolkeeper.plan.payloads import Batch, BatchInput, BatchResult, Done, ObserveInput
from poolkeeper.plan.priority import yields_slot
from poolkeeper.plan.status.explain import explain
from poolkeeper.plan.steps import REGISTRY_LANE, STATUS_LANE, Action

log = logging.getLogger(__name__)

Effect = Callable[[BatchContext], Awaitable[None]]

# An action's effect is the function of the same name in one of these modules.
_MODULES = intake, job_pods, pods, pool, resources, routing, runners, subscriptions, workers
_EFFECTS: dict[str, Effect] = {
    action: next(getattr(module, action) for module in _MODULES if hasattr(module, action))
    for action in Action
}
# Each runs in a task of its own, so that a slow deregistration delays no drain.
_FAST_PATHS: dict[str, Effect] = {
    Action.DRAIN_WORKERS: workers.drain_by_fast_path,
    Action.DEREGISTER_WORKERS: workers.deregister_by_fast_path,
}

# Two of these at once would each see the same shortfall or surplus of pods, and both correct it.
_NOT_IDEMPOTENT = frozenset({Action.CREATE_PODS, Action.CHOOSE_PODS})
_lane_locks = WeakValueDictionary[tuple[PoolRef, str], asyncio.Lock]()

BENIGN = ApplicationErrorCategory.BENIGN
# No batch follows after this long, so that most activities end before their first heartbeat.
_BUDGET_SECONDS = 1.5
# Kubernetes' controllers react to a write within this time, and waiting for them saves a signal.
_REACTION_SECONDS = 0.3
_FAST_PATH_SECONDS = 0.1
_EVENT_SECONDS = 0.2
# The whole workflow waits for a local activity, so a slow write is left to its own lane.
_LOCAL_SECONDS = 0.5
# The event loop keeps only weak references to its tasks.
_unfinished_events: set[asyncio.Task[None]] = set()


async def perform(cache: Cache, name: str, request: BatchInput) -> int | BatchResult:
    """Fail only if no step of the first batch had an effect, and one failed."""
    run = _ActivityRun(cache, name, request)
    is_slow = request.lane == REGISTRY_LANE and is_large(cache.cached(request.pool))
    repeated = _FAST_PATHS.items() if is_slow else ()
    tasks = [asyncio.create_task(run.repeat_meanwhile(*fast_path)) for fast_path in repeated]
    try:
        return await run.perform()
    finally:
        for task in tasks:
            task.cancel()
        await _finish_in_background(run.events)


async def begin_drain(cache: Cache, request: BatchInput) -> int:
    """Drain the workers of terminating pods. `drain_workers` follows, and reports any failure."""
    events: list[asyncio.Task[None]] = []
    batch = BatchContext(cache, request, events=events)
    deadline = asyncio.get_running_loop().time() + _LOCAL_SECONDS
    with tracing.pool_span("begin_drain", request.pool, parent=request.trace):
        await workers.drain_until(batch, deadline)
    await _finish_in_background(events)
    return batch.done


def _exclusively(ref: PoolRef, lane: str, action: str) -> AbstractAsyncContextManager[None]:
    """An activity outlives a run that is reset or terminated, and may overlap the next run's."""
    if action not in _NOT_IDEMPOTENT:
        return nullcontext()
    return _lane_locks.setdefault((ref, lane), asyncio.Lock())


async def _finish_in_background(events: list[asyncio.Task[None]]) -> None:
    """An Event that hangs must not keep its lane from the next batch."""
    for event in events:
        _unfinished_events.add(event)
        event.add_done_callback(_unfinished_events.discard)
    if events:
        await asyncio.wait(events, timeout=_EVENT_SECONDS)


class _ActivityRun:
    def __init__(self, cache: Cache, name: str, request: BatchInput) -> None:
        self._cache, self._name, self._request, self._ref = cache, name, request, request.pool
        self._ends_at = time.monotonic() + _BUDGET_SECONDS
        self._done: list[Done] = []
        self._action = request.batch.action if request.batch else name
        self.events: list[asyncio.Task[None]] = []

    async def perform(self) -> int | BatchResult:
        cache, request, ref = self._cache, self._request, self._ref
        first = BatchContext(cache, request, events=self.events)
        shared = shared_lanes(first.pool, self._name, request.lane)
        with (
            cache.deduplicator.covering(ref, shared if request.returns_plan else frozenset()),
            tracing.pool_span(self._name, ref, parent=request.trace),
        ):
            steps = await self._run(first, request.lane, self._action)
            # Only the replica that ran `begin_drain` is sure to have seen what that did.
            if request.lane in cache.deduplicator.get(ref).running_lanes:
                steps += request.steps_done
            # A replica that finds nothing to do may lag, so the workflow then observes for itself.
            if not (steps and request.batch and request.returns_plan):
                return steps
            self._done.append(Done.of(request.batch))
            backing_off = [request.batch.fingerprint, *request.tried]
            tried = set(backing_off)
            while (batch := await self._next(shared, tried)) and await self._follow(batch):
                tried.add(batch.fingerprint)

        running = sorted(cache.deduplicator.get(ref).running_lanes - {request.lane})
        follows = [request.trace] if request.trace else []
        next_pass = ObserveInput(ref, follows=follows, running=running, tried=backing_off)
        return BatchResult(self._done, await observe(cache, next_pass))

    async def repeat_meanwhile(self, action: str, effect: Effect) -> None:
        """A large pool's plans and batches take long, and a dying worker must not wait for them."""
        try:
            while True:
                await asyncio.sleep(_FAST_PATH_SECONDS)
                if self._action == action:
                    continue  # That batch has these steps already.
                batch = BatchContext(self._cache, self._request, events=self.events)
                await effect(batch)
                await batch.await_expectations()
                if batch.errors:
                    error = batch.errors[0]
                    log.warning("%s: the fast path of %s failed: %s", self._ref, action, error)
                    return  # The next plan has those steps, and the workflow retries with back-off.
        except Exception:
            log.exception("%s: the fast path of %s failed unexpectedly", self._ref, action)

    async def _next(self, shared: frozenset[str], tried: set[str]) -> Batch | None:
        """While the pool waits for something, give that a moment before writing the status."""
        cache, ref = self._cache, self._ref
        gives_up_at = min(time.monotonic() + _REACTION_SECONDS, self._ends_at)
        # A pool that holds a slot in the fair queue must not keep others waiting.
        may_wait = not cache.deduplicator.has_queued_pools()
        with cache.deduplicator.watching(ref) as changed:
            while True:
                changed.clear()
                plan = await cache.planning.recent(view := cache.cached(ref))
                if not may_wait and yields_slot(view, plan):
                    return None
                batches = [b for b in explain(view, plan).batches if b.fingerprint not in tried]
                batch = follow_on(batches, self._name, self._request.lane, shared)
                if batches and not batches[0].waits_for_other_lanes:
                    return batch if time.monotonic() < self._ends_at else None
                # However large the pool is, planning it takes at most a third of the time.
                rest = 2 * cache.planning.cpu_seconds(ref)
                left = gives_up_at - time.monotonic() - rest
                if not (may_wait and plan.is_progressing and left > 0):
                    return batch
                await asyncio.sleep(rest)
                await wait_for_event(changed, left)

    async def _run(self, context: BatchContext, lane: str, action: str) -> int:
        self._action = action
        try:
            async with _exclusively(self._ref, lane, action):
                return await run_batch(context, _EFFECTS[action], f"{lane}/{action}")
        finally:
            self._action = ""

    async def _follow(self, batch: Batch) -> bool:
        """A batch that fails here is in the next plan, and the workflow retries it by its name."""
        request = replace(self._request, lane=batch.lane)
        context = BatchContext(self._cache, request, events=self.events)
        with tracing.child_span(batch.action), suppress(ApplicationError):
            await self._run(context, batch.lane, batch.action)
        self._done += [Done.of(batch)] if context.done else []
        return bool(context.done) and (
            batch.lane != STATUS_LANE or time.monotonic() < self._ends_at
        )


async def run_batch(batch: BatchContext, effect: Effect, failure_key: str) -> int:
    """Return how many steps had an effect. Fail only if none had, and one failed."""
    name = failure_key.rpartition("/")[2] or activity.info().activity_type
    try:
        await effect(batch)
    except CallError as error:
        batch.errors.append(error)
    except Exception as error:
        log.exception("%s: %s failed unexpectedly", batch.ref, name)
        batch.errors.append(InternalError(error))
    failed = len(batch.errors)
    tracing.set_attributes({"poolkeeper.steps.done": batch.done, "poolkeeper.steps.failed": failed})
    if batch.errors:
        shown = min(batch.errors, key=str)
        metrics.FAILURES.add(batch.ref)
        tracing.set_error(shown.reason, str(shown))
        log.warning("%s: %s failed: %s", batch.ref, name, shown)
        await batch.show_failure(failure_key, shown)
    await batch.await_expectations()
    if batch.errors and not batch.done:
        raise ApplicationError(str(shown), type=shown.reason, category=BENIGN)
    return batch.done
