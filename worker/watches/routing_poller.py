"""Polling each routed pool's router: often while the plan waits for a change, and rarely if not."""

import asyncio
import math
from functools import partial

from poolkeeper.activities import clock
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.cache.routing import RoutingRequest
from poolkeeper.activities.polling import poll
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.backoff import Backoff
from poolkeeper.plan.result import Plan
from poolkeeper.plan.routing import RoutingState
from poolkeeper.plan.view import Pool, View

# This keeps a settled pool under one call a minute, however many calls a read takes.
_SETTLED_SECONDS_PER_CALL = 61.0
_RETRY = Backoff(first=0.5, longest=15)


class RoutingPoller:
    def __init__(self, cache: Cache, tasks: asyncio.TaskGroup) -> None:
        self._cache, self._tasks = cache, tasks
        self._pollers: dict[PoolRef, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._intervals: dict[PoolRef, float] = {}
        self._reading: dict[PoolRef, RoutingRequest] = {}

    def note_plan(self, view: View, plan: Plan) -> None:
        """Start, nudge or stop the pool's poller: its query or its interval may have changed."""
        ref = view.ref
        if isinstance(view.pool, Pool) and view.pool.profile.connects_pods:
            self._intervals[ref] = plan.poll_every.total_seconds() if plan.poll_every else math.inf
            # A busy router takes a second to answer, and that answer would be of no use.
            if ref in self._reading and self._reading[ref] != RoutingRequest.of(view):
                self._stop(ref)
            if ref not in self._pollers:
                nudge, read = asyncio.Event(), partial(self._read_if_due, ref)
                polling = poll(f"{ref}: reading the router", read, nudge=nudge)
                self._pollers[ref] = self._tasks.create_task(polling), nudge
            self._pollers[ref][1].set()
        elif ref in self._pollers:
            self._stop(ref)
            del self._intervals[ref]
            self._cache.routing.responses.pop(ref, None)

    def _stop(self, ref: PoolRef) -> None:
        self._pollers.pop(ref)[0].cancel()
        self._reading.pop(ref, None)

    async def _read_if_due(self, ref: PoolRef) -> float:
        try:
            while isinstance(request := RoutingRequest.of(self._cache.cached(ref)), RoutingRequest):
                if (seconds := self._seconds_until_due(request)) > 0:
                    return seconds
                self._reading[ref] = request
                await self._cache.routing.refresh(request)
                del self._reading[ref]
        except Exception:
            self._reading.pop(ref, None)
            self._cache.routing.responses.pop(ref, None)  # The planner must not act on stale state.
            raise
        return _SETTLED_SECONDS_PER_CALL

    def _seconds_until_due(self, request: RoutingRequest) -> float:
        last = self._cache.routing.responses.get(request.ref)
        if last is None or last.request != request:
            return 0
        calls = last.routing.reads if isinstance(last.routing, RoutingState) else 1
        interval = min(self._intervals[request.ref], _SETTLED_SECONDS_PER_CALL * calls)
        delay = _RETRY.delay(last.failures - 1) if last.failures else interval
        return last.asked_at + delay - clock.monotonic()
