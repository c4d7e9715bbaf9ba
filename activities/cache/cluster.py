"""The cached objects of one cluster that workers run in."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from poolkeeper.activities.cache.collection import Collection
from poolkeeper.activities.cache.readers import (
    read_job_pod,
    read_node,
    read_pod,
    read_rendered,
    read_replica_set,
)
from poolkeeper.activities.cache.store import Listeners, Source, T
from poolkeeper.activities.cache.strays import stray_pods
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import keys, kinds
from poolkeeper.api.kinds import Kind
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.view import Catalog, ClusterView, JobPod, Node, Pod, Rendered, Unknown

_ALWAYS_RENDERED = (kinds.CONFIG_MAP, kinds.CONTROLLER_REVISION, kinds.DEPLOYMENT)


class Cluster:
    def __init__(
        self,
        client: KubeClient,
        installation: str,
        namespaces: Sequence[str],
        catalog: Catalog,
        listeners: Listeners,
        *,
        remote: bool = False,
    ) -> None:
        # Templates are stored only in the pool's own cluster.
        self._basics = (kinds.CONFIG_MAP, kinds.DEPLOYMENT) if remote else _ALWAYS_RENDERED
        self.client = client
        self._selector = f"{keys.INSTALLATION}={installation}"
        self._collect = partial(Collection, client, namespaces=namespaces, listeners=listeners)
        self.pods = self._collect(Source(kinds.POD, read_pod, self._selector))
        self._installation = installation
        replica_sets = Source(kinds.REPLICA_SET, read_replica_set, self._selector)
        self.replica_sets = self._collect(replica_sets)
        self._listeners = listeners
        self._cordoned: Collection[Node] | None = None
        self._job_pods: Collection[JobPod] | None = None
        self._strays: Collection[Pod] | None = None
        self.rendered: dict[Kind, Collection[Rendered]] = {}
        self.set_catalog(catalog)

    def set_catalog(self, catalog: Catalog) -> None:
        """Keep a collection for each kind that the catalog allows and the cluster serves."""
        self.catalog = catalog
        served = () if isinstance(catalog.served, Unknown) else catalog.served.values()
        self.rendered = {
            kind: self.rendered.get(kind)
            or self._collect(Source(kind, partial(read_rendered, kind), self._selector))
            for kind in (*self._basics, kinds.DISRUPTION_BUDGET, *served)
        }

    def collection_of(self, kind: Kind) -> Collection[Rendered]:
        """Return a kind's collection, in whichever API version is watched."""
        for watched, collection in self.rendered.items():
            if watched.qualified == kind.qualified:
                return collection
        raise KubeError(404, f"{kind.qualified} is no longer served")

    def collections(self) -> list[Collection[Any]]:
        optional = [found for found in (self._cordoned, self._job_pods, self._strays) if found]
        return [self.pods, self.replica_sets, *self.rendered.values(), *optional]

    @property
    def cordoned(self) -> Collection[Node]:
        """The cordoned nodes. Their watch needs a cluster-wide right, so it starts on first use."""
        if self._cordoned is None:
            # No selector matches a taint, so all nodes are watched, and only these are kept.
            source = Source(kinds.NODE, read_node, shared=True, namespaced=False)
            self._cordoned = self._collect(source)
            self._listeners.stores_changed()
        return self._cordoned

    @property
    def job_pods(self) -> Collection[JobPod]:
        """The pods that runners create for their jobs. Their watch starts on first use."""
        if self._job_pods is None:
            source = Source(kinds.POD, read_job_pod, keys.RUNNER_POD, shared=True)
            self._job_pods = self._collect(source)
            self._listeners.stores_changed()
        return self._job_pods

    def watch_strays(self) -> None:
        """This watch gets the events of every Job's pods, so only one-shot pools start it."""
        if self._strays is None:
            self._strays = self._collect(stray_pods(self._installation))
            self._listeners.stores_changed()

    def essential(self) -> list[Collection[Any]]:
        """Return the collections without which no pool can be managed."""
        return [self.pods, self.replica_sets, *(self.rendered[k] for k in self._basics)]

    def cached(self, ref: PoolRef, *, with_nodes: bool = False) -> ClusterView:
        objects = {kind: collection.cached(ref) for kind, collection in self.rendered.items()}
        cordoned = self.cordoned.cached(ref) if with_nodes else {}
        pods, unlabelled = self.pods.cached(ref), tuple[Pod, ...]()
        if not isinstance(pods, Unknown) and (
            unlabelled := tuple(pod for pod in pods.values() if pod.one_shot.unlabelled)
        ):
            pods = {name: pod for name, pod in pods.items() if not pod.one_shot.unlabelled}
        if self._strays and not isinstance(strays := self._strays.cached(ref), Unknown):
            unlabelled += tuple(strays.values())
        replica_sets = self.replica_sets.cached(ref)
        known = () if isinstance(pods, Unknown) else pods.values()
        jobs = self.job_pods.cached(ref) if any(p.one_shot.creates_job_pods for p in known) else {}
        return ClusterView(
            self.catalog, pods, replica_sets, objects, cordoned, unlabelled, job_pods=jobs
        )

    async def live(self, ref: PoolRef, *, every_kind: bool, with_nodes: bool) -> ClusterView:
        """Read from the server. Kinds that only `resources` use are cached unless `every_kind`."""
        cached = self.cached(ref, with_nodes=with_nodes)
        objects, cordoned = dict(cached.objects), cached.cordoned
        if not (isinstance(cordoned, Unknown) or isinstance(cached.pods, Unknown)):
            in_use = {pod.node for pod in cached.pods.values() if not pod.drain_started}
            cordoned = await self._live_nodes(sorted(in_use & cordoned.keys()))
        for kind, collection in list(self.rendered.items()):
            if every_kind and kind not in self._basics and objects.get(kind):
                objects[kind] = await _live_or_unknown(collection, ref)
        replica_sets, found = await asyncio.gather(
            self.replica_sets.live(ref),
            asyncio.gather(*(self.rendered[kind].live(ref) for kind in self._basics)),
        )
        objects.update(zip(self._basics, found, strict=True))
        # Pods are read last, to include any that a ReplicaSet created before writing its status.
        return ClusterView(self.catalog, await self.pods.live(ref), replica_sets, objects, cordoned)

    async def _live_nodes(self, names: list[str]) -> Mapping[str, Node] | Unknown:
        """Listing every node would be slow, and the operator has no right to get one."""
        reads = (self.client.items(kinds.NODE, None, "", f"metadata.name={name}") for name in names)
        try:
            listed = [obj for found in await asyncio.gather(*reads) for obj in found]
        except KubeError as error:
            return Unknown(f"cannot list nodes: {error}")
        return {node.name: node for node in map(read_node, listed) if node}


async def _live_or_unknown(collection: Collection[T], ref: PoolRef) -> Mapping[str, T] | Unknown:
    try:
        return await collection.live(ref)
    except KubeError as error:
        return Unknown(f"cannot list {collection.kind.plural}: {error}")
