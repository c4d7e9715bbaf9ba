"""All that one operator process can see and reach."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.cluster import Cluster
from poolkeeper.activities.clusters.collection import Collection
from poolkeeper.activities.clusters.readers import read_pool
from poolkeeper.activities.clusters.store import Listeners, Source, Store
from poolkeeper.activities.registries.registry import Registry
from poolkeeper.activities.registries.worker_objects import WorkerObjects
from poolkeeper.api.kinds import WORKER_POOL
from poolkeeper.api.names import LOCAL, PoolRef
from poolkeeper.plan.plan import Agenda
from poolkeeper.plan.view import Catalog, Pool, Unknown, View


class World:
    def __init__(
        self, client: KubeClient, installation: str, namespaces: Sequence[str], catalog: Catalog
    ) -> None:
        self.installation = installation
        self.listeners = Listeners()
        self.pools = Collection(client, Source(WORKER_POOL, read_pool), namespaces, self.listeners)
        self.local = Cluster(client, installation, namespaces, catalog, self.listeners)
        self.clusters = {LOCAL: self.local}
        self._workers = WorkerObjects(client, installation, namespaces, self.listeners)

        # These two only spare the watchers needless signals. Nothing is lost with them.
        self.known_to_workflow: dict[PoolRef, Agenda] = {}
        self.working: dict[PoolRef, list[str]] = {}

    @contextmanager
    def at_work(self, ref: PoolRef, lane: str) -> Iterator[None]:
        self.working.setdefault(ref, []).append(lane)
        try:
            yield
        finally:
            self.working[ref].remove(lane)
            if not self.working[ref]:
                del self.working[ref]

    @property
    def registry(self) -> Registry:
        return self._workers

    def cached(self, ref: PoolRef) -> View:
        clusters = {name: cluster.cached(ref) for name, cluster in self.clusters.items()}
        return View(ref, _only(self.pools.cached(ref)), clusters, self.registry.cached(ref))

    async def live(self, ref: PoolRef, *, every_kind: bool = False) -> View:
        """From the servers. Each read is at least as new as the one before it."""
        pool = _only(await self.pools.live(ref))
        clusters = {
            name: await cluster.live(ref, every_kind=every_kind)
            for name, cluster in self.clusters.items()
        }
        return View(ref, pool, clusters, await self.registry.live(ref))

    def collections(self) -> list[Collection[Any]]:
        return [self.pools, self._workers.collection, *self.local.collections()]

    def stores(self) -> Iterator[Store[Any]]:
        return (store for collection in self.collections() for store in collection.stores.values())

    def unwatched(self) -> list[str]:
        """The essential kinds whose watch is not open."""
        essential: list[Collection[Any]] = [self.pools, self._workers.collection]
        essential += self.local.essential()
        return [c.kind.plural for c in essential if any(s.blind for s in c.stores.values())]

    def refs(self) -> list[PoolRef]:
        """Every pool that exists, or that anything of ours says it belongs to."""
        keys = {key for store in self.stores() for key in store.pools()}
        return sorted(
            {PoolRef(self.installation, *key) for key in keys} | {*self.known_to_workflow}
        )


def _only(pools: Mapping[str, Pool] | Unknown) -> Pool | Unknown | None:
    return pools if isinstance(pools, Unknown) else next(iter(pools.values()), None)
