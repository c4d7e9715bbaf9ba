"""Reading each pool's router, which pushes nothing: quickly while awaited, rarely at rest."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from datetime import timedelta
from typing import NoReturn

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.cache.routing import RoutingRequest
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.routing import RoutingState
from poolkeeper.plan.view import Pool

log = logging.getLogger(__name__)

# Seconds for each call, which keeps a settled pool under one a minute.
AT_REST = 61.0
_FIRST_RETRY, _LAST_RETRY = 0.5, 15.0


class RoutingPoller:
    def __init__(self, world: Cache) -> None:
        self._world = world
        self._group = asyncio.TaskGroup()
        self._nudges: dict[PoolRef, asyncio.Event] = {}
        self._intervals: dict[PoolRef, float] = {}

    async def run(self) -> NoReturn:
        async with self._group:
            while True:
                await asyncio.Event().wait()

    def attend(self, ref: PoolRef, every: timedelta | None) -> None:
        """Called after each plan of a routed pool, since its question may have changed."""
        self._intervals[ref] = every.total_seconds() if every else math.inf
        if ref not in self._nudges:
            self._nudges[ref] = asyncio.Event()
            self._group.create_task(self._poll(ref))
        self._nudges[ref].set()

    def is_polling(self, ref: PoolRef) -> bool:
        return ref in self._nudges

    async def _poll(self, ref: PoolRef) -> None:
        try:
            while (
                isinstance((view := self._world.cached(ref)).pool, Pool)
                and view.pool.profile.is_routed
            ):
                self._nudges[ref].clear()
                enquiry = RoutingRequest.of(view)
                wait = (
                    self._seconds_until_due(enquiry)
                    if isinstance(enquiry, RoutingRequest)
                    else AT_REST
                )
                if isinstance(enquiry, RoutingRequest) and wait <= 0:
                    await self._world.routing.refresh(enquiry)
                    continue
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self._nudges[ref].wait()
        except Exception:
            log.exception("%s: cannot read its router; trying again at the next change", ref)
        finally:
            del self._nudges[ref], self._intervals[ref]
            self._world.routing.responses.pop(ref, None)

    def _seconds_until_due(self, enquiry: RoutingRequest) -> float:
        answer = self._world.routing.responses.get(enquiry.ref)
        if answer is None or answer.request != enquiry:
            return 0
        reads = answer.routing.reads if isinstance(answer.routing, RoutingState) else 1
        interval = min(self._intervals[enquiry.ref], AT_REST * reads)
        if answer.failures:
            interval = min(_FIRST_RETRY * 2 ** min(answer.failures - 1, 10), _LAST_RETRY)
        return answer.asked_at + interval - time.monotonic()
