"""Keeping a watch open for every collection, as kinds and Secrets come and go."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any, NoReturn

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.cache.cluster import Cluster
from poolkeeper.activities.cache.store import Store
from poolkeeper.activities.clusters.discovery import discover
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import WORKER_POOL, Kind
from poolkeeper.worker.watches.watch import Watch

log = logging.getLogger(__name__)

_DISCOVERY_SECONDS = 3
_FORGET_SECRETS_SECONDS = 300


class Watchers:
    def __init__(self, world: Cache, allowed_kinds: Sequence[str]) -> None:
        self._world = world
        self._allowed_kinds = allowed_kinds
        self._tasks: dict[Store[Any], asyncio.Task[NoReturn]] = {}
        self._kind_wanted = asyncio.Event()
        self._stores_changed = asyncio.Event()
        world.listeners.reconnected = self._reconnected
        world.listeners.stores_changed = self._stores_changed.set

    def want_kinds(self) -> None:
        """A pool names a kind that is not served. Its CRD may have been installed since."""
        self._kind_wanted.set()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._follow_kinds())
            group.create_task(self._forget_secrets())
            while True:
                self._stores_changed.clear()
                self._match_stores(group)
                await self._stores_changed.wait()

    async def _follow_kinds(self) -> NoReturn:
        while True:
            await asyncio.sleep(_DISCOVERY_SECONDS)
            errors = (store.last_error for store in self._world.stores())
            if self._kind_wanted.is_set() or any(e and e.status == 404 for e in errors):
                await self._rediscover()

    async def _forget_secrets(self) -> NoReturn:
        while True:
            await asyncio.sleep(_FORGET_SECRETS_SECONDS)
            try:
                self._world.unwatch_unused_secrets()
            except Exception:
                log.exception("Cannot tell which Secrets are still in use")
            self._stores_changed.set()

    def _match_stores(self, group: asyncio.TaskGroup) -> None:
        for store in self._tasks.keys() - set(self._world.stores()):
            self._tasks.pop(store).cancel()
        for collection in self._world.collections():
            for namespace, store in collection.stores.items():
                if store not in self._tasks:
                    selectors = collection.source.labels, collection.source.fields
                    watch = Watch(collection.client, collection.kind, namespace, store, *selectors)
                    self._tasks[store] = group.create_task(watch.run())

    async def _rediscover(self) -> None:
        clusters = self._world.local, *self._world.remotes.connected().values()
        await asyncio.gather(*map(self._rediscover_in, clusters))

    async def _rediscover_in(self, cluster: Cluster) -> None:
        try:
            catalog = await discover(cluster.client, self._allowed_kinds)
        except KubeError as error:
            log.info("Discovering kinds: %s", error)
            return
        if catalog != cluster.catalog:
            self._kind_wanted.clear()
            cluster.set_catalog(catalog)
            self._stores_changed.set()
            self._world.listeners.all_changed()

    def _reconnected(self, kind: Kind) -> None:
        # After an outage the watches return one by one. The late ones have not failed.
        if kind == WORKER_POOL:
            for store in self._world.stores():
                store.reset_failures()
