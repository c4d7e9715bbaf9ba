"""Polling each external registry: often while a pool waits for a change, and rarely if not."""

import asyncio
import math

from poolkeeper.activities import clock
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.cache.registry import RegistryCache
from poolkeeper.activities.cache.store import Key
from poolkeeper.activities.polling import poll
from poolkeeper.activities.registries.seams import DemandSource
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.backoff import Backoff
from poolkeeper.plan.result import Plan
from poolkeeper.plan.view import Pool, View

_FIRST_RETRY, _LONGEST_RETRY = 0.25, 5.0
# However large a registry is, reading it takes at most a fifth of the time.
_PAUSE_PER_SECOND_READ = 4
# A deleted pool may have left records in any registry of its namespace.
_ANY = "*"


class RegistryPoller:
    def __init__(self, cache: Cache, tasks: asyncio.TaskGroup) -> None:
        self._cache, self._tasks, self._changed = cache, tasks, asyncio.Event()
        self._readers: dict[RegistryCache, _Reader] = {}
        # The registry of each pool that waits for a change, and of each pool that autoscales.
        self._waiting: dict[PoolRef, Key] = {}
        self._autoscaling: dict[PoolRef, Key] = {}
        cache.listeners.registry_caches_changed = self._changed.set
        tasks.create_task(poll("Starting registry pollers", self._sync, nudge=self._changed))

    def note_plan(self, view: View, plan: Plan) -> None:
        ref, pool = view.ref, view.pool
        name = pool.registry_name if isinstance(pool, Pool) else _ANY
        waits = plan.steps or plan.deletions or plan.poll_every is not None
        autoscales = isinstance(pool, Pool) and pool.spec.autoscale is not None
        for table, applies in ((self._waiting, waits), (self._autoscaling, autoscales)):
            before = table.pop(ref, None)
            if applies and name:
                table[ref] = ref.namespace, name
            if table.get(ref) != before:
                self._changed.set()

    async def _sync(self) -> None:
        current = self._cache.registry_caches.current
        for registry in self._readers.keys() - set(current.values()):
            self._readers.pop(registry).stop()
        awaited, scaled_by = set(self._waiting.values()), set(self._autoscaling.values())
        for key, registry in current.items():
            if registry not in self._readers:
                self._readers[registry] = _Reader(registry, self._tasks)
            self._readers[registry].update(bool({key, (key[0], _ANY)} & awaited), key in scaled_by)


class _Reader:
    def __init__(self, registry: RegistryCache, tasks: asyncio.TaskGroup) -> None:
        self._registry, self._tasks, self._nudge = registry, tasks, asyncio.Event()
        self._name = f"Reading WorkerRegistry {registry.access.namespace}/{registry.access.name}"
        self._is_awaited, self._read_at, self._read_seconds = False, -math.inf, 0.0
        self._records_task = tasks.create_task(self._poll_records())
        self._demand_task: asyncio.Task[None] | None = None

    def update(self, is_awaited: bool, needs_demand: bool) -> None:
        self._is_awaited, client = is_awaited, self._registry.client
        self._nudge.set()
        if self._demand_task and not needs_demand:
            self._demand_task.cancel()
            self._demand_task = None
        elif needs_demand and not self._demand_task and isinstance(client, DemandSource):
            following = poll(self._name, client.follow_demand, interval=_LONGEST_RETRY)
            self._demand_task = self._tasks.create_task(following)

    def stop(self) -> None:
        self.update(is_awaited=False, needs_demand=False)
        self._records_task.cancel()

    async def _poll_records(self) -> None:
        try:
            await poll(self._name, self._read_if_due, nudge=self._nudge)
        finally:
            await self._registry.client.close()

    async def _read_if_due(self) -> float:
        if (started := clock.monotonic()) >= self._read_at + self._interval():
            try:
                await self._registry.refresh()
            finally:
                self._read_at, self._read_seconds = clock.monotonic(), clock.monotonic() - started
        return self._read_at + self._interval() - clock.monotonic()

    def _interval(self) -> float:
        fast, slow = self._registry.client.poll_seconds
        if failures := self._registry.failures:
            return Backoff(_FIRST_RETRY, max(_LONGEST_RETRY, fast)).delay(failures - 1)
        return max(fast if self._is_awaited else slow, self._read_seconds * _PAUSE_PER_SECOND_READ)
