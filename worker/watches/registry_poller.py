"""Reading each outside registry: quickly while a pool waits for news of it, and slowly at rest."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.cache.registry import RegistryCache
from poolkeeper.activities.registries.seams import DemandSource
from poolkeeper.plan.view import Pool, View

log = logging.getLogger(__name__)

_FIRST_RETRY, _LAST_RETRY = 0.25, 5.0
# However large a registry, reading it takes no more than a fifth of the time.
_REST_FACTOR = 4
# A pool that is gone may have left workers in any registry of its namespace.
_ANY = "*"


class RegistryPoller:
    def __init__(self, world: Cache) -> None:
        self._world = world
        self._changed = asyncio.Event()
        self._callers: dict[RegistryCache, _Caller] = {}
        self._eager: dict[tuple[str, str], str] = {}
        self._scaling: dict[tuple[str, str], str] = {}
        world.listeners.registry_caches_changed = self._changed.set

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as group:
            while True:
                self._changed.clear()
                self._match_rosters(group)
                await self._changed.wait()

    def attend(self, view: View, *, eager: bool) -> None:
        """Called after each plan."""
        key, pool = (view.ref.namespace, view.ref.name), view.pool
        name = pool.registry_name if isinstance(pool, Pool) else _ANY
        scales = isinstance(pool, Pool) and pool.has_runners and pool.spec.autoscale is not None
        for table, wanted in ((self._eager, eager and bool(name)), (self._scaling, scales)):
            if table.get(key) != (name if wanted else None):
                table.pop(key, None)
                table.update({key: name} if wanted else {})
                self._changed.set()

    def _match_rosters(self, group: asyncio.TaskGroup) -> None:
        current = self._world.registry_caches.current
        for roster in self._callers.keys() - set(current.values()):
            self._callers.pop(roster).stop()
        eager = {(namespace, name) for (namespace, _), name in self._eager.items()}
        scaling = {(namespace, name) for (namespace, _), name in self._scaling.items()}
        for key, roster in current.items():
            if roster not in self._callers:
                self._callers[roster] = _Caller(roster, group)
            self._callers[roster].set(bool({key, (key[0], _ANY)} & eager), key in scaling)


class _Caller:
    def __init__(self, roster: RegistryCache, group: asyncio.TaskGroup) -> None:
        self._roster, self._group = roster, group
        self._eager = False
        self._nudge = asyncio.Event()
        self._polling = group.create_task(self._poll())
        self._following: asyncio.Task[None] | None = None

    def set(self, eager: bool, follow_demand: bool) -> None:
        self._eager = eager
        self._nudge.set()
        if self._following and not follow_demand:
            self._following.cancel()
            self._following = None
        elif follow_demand and not self._following and (source := self._roster.seams.demand_source):
            self._following = self._group.create_task(self._follow(source))

    def stop(self) -> None:
        self.set(False, False)
        self._polling.cancel()

    async def _poll(self) -> None:
        try:
            while True:
                began = time.monotonic()
                with self._surviving():
                    await self._roster.refresh()
                ended = time.monotonic()
                while (wait := ended + self._interval(ended - began) - time.monotonic()) > 0:
                    self._nudge.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(wait):
                            await self._nudge.wait()
        finally:
            await self._roster.seams.registry.close()

    async def _follow(self, source: DemandSource) -> None:
        while True:
            with self._surviving():
                await source.follow_demand()
            await asyncio.sleep(_LAST_RETRY)

    def _interval(self, took: float) -> float:
        quick, slow = self._roster.seams.registry.poll_seconds
        if failures := self._roster.failures:
            return min(_FIRST_RETRY * 2 ** min(failures - 1, 10), max(_LAST_RETRY, quick))
        return max(quick if self._eager else slow, took * _REST_FACTOR)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """One tenant's registry must not be able to stop the operator."""
        try:
            yield
        except Exception:
            access = self._roster.access
            log.exception("WorkerRegistry %s/%s cannot be read", access.namespace, access.name)
