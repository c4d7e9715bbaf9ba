"""Giving each pool an attendant for as long as it is not settled."""

import asyncio
import logging
from collections.abc import Set
from contextvars import Context
from datetime import timedelta
from typing import NoReturn

from poolkeeper.activities.cache.store import EVERY_POOL, Key
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.steps import count
from poolkeeper.worker.signals.trigger import Dependencies, PoolTrigger, wait

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, desk: Dependencies, resync: timedelta) -> None:
        self._desk, self._world, self._resync = desk, desk.world, resync
        self._group = asyncio.TaskGroup()
        self._attendants: dict[PoolRef, PoolTrigger] = {}
        self._sweep_due = asyncio.Event()

    async def run(self) -> NoReturn:
        listeners = self._world.listeners
        async with self._group:
            self._group.create_task(self._desk.stuck_runs.run())
            listeners.pool_changed, listeners.all_changed = self._on_change, self._sweep_due.set
            listeners.object_deleted, listeners.finalizers_changed = self._on_loss, self._on_holds
            self._world.briefings.on_idle = self._on_idle
            self._world.briefings.others_wait = self._desk.turnstile.is_crowded
            try:
                while True:
                    await self._sweep()
            finally:
                listeners.pool_changed = lambda _key: None
                listeners.finalizers_changed = lambda _namespace, _finalizers: None

    async def _sweep(self) -> None:
        """Look at every pool, and at whatever is ours and has none."""
        self._sweep_due.clear()
        self._world.registry_caches.open_all()
        refs = self._world.refs()
        for ref in refs:
            self._look_at(ref)
            await asyncio.sleep(0)
        log.debug("Looked at %s", count(len(refs), "pool"))
        await wait(self._sweep_due, self._resync.total_seconds())

    def _on_change(self, key: Key) -> None:
        namespace, name = key
        one = [PoolRef(self._world.installation, namespace, name)]
        if name == EVERY_POOL and namespace:
            self._world.registry_caches.in_namespace(namespace)
        for ref in self._world.refs(namespace or None) if name == EVERY_POOL else one:
            self._look_at(ref)

    def _on_holds(self, namespace: str, finalizers: Set[str]) -> None:
        for ref in self._world.finalizer_owners(namespace, finalizers):
            self._look_at(ref)

    def _on_loss(self, key: Key) -> None:
        if attendant := self._attendants.get(PoolRef(self._world.installation, *key)):
            attendant.note_loss()

    def _on_idle(self, ref: PoolRef) -> None:
        if attendant := self._attendants.get(ref):
            attendant.note_idle_workflow()

    def _look_at(self, ref: PoolRef) -> None:
        if ref not in self._attendants:
            self._attendants[ref] = PoolTrigger(self._desk, ref)
            # The change may be an activity's, whose trace must not be carried on.
            self._group.create_task(self._attend(ref), context=Context())
        self._attendants[ref].note_change()

    async def _attend(self, ref: PoolRef) -> None:
        try:
            await self._attendants[ref].until_settled()
        except Exception:
            log.exception("%s: cannot plan; trying again at the next change or resync", ref)
        finally:
            self._attendants.pop(ref).leave()
