"""The WorkerClusters, and the connection to each that has one."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from poolkeeper.activities.cache.cluster import Cluster
from poolkeeper.activities.cache.collection import Collection
from poolkeeper.activities.cache.readers import read_cluster, read_whole_secret
from poolkeeper.activities.cache.secrets import Secrets
from poolkeeper.activities.cache.store import EVERY_POOL, Listeners, Source
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import NAMESPACE, WORKER_CLUSTER, Json
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.view import ClusterObject, ClusterView, Unknown

_PROBE_SECONDS = 3


@dataclass(frozen=True)
class RemoteConnection:
    cluster: Cluster
    identity: str


async def identity_of(client: KubeClient) -> str:
    """A cluster is known by the UID of its kube-system namespace. Asking is also a quick probe."""
    asking: set[asyncio.Task[Json]] = set()
    try:
        # A request that was swallowed stays so, even if the cluster has come back meanwhile.
        for _ in range(_PROBE_SECONDS):
            request = client.request("GET", NAMESPACE.path(None, "kube-system"))
            asking.add(asyncio.create_task(request))
            done, _pending = await asyncio.wait(
                asking, timeout=1, return_when=asyncio.FIRST_COMPLETED
            )
            if done:
                return str(done.pop().result()["metadata"]["uid"])
        raise KubeError(0, f"no answer from {client.server}: timed out")
    except (LookupError, TypeError):
        raise KubeError(0, f"{client.server} does not answer as Kubernetes does") from None
    finally:
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)


class Remotes:
    def __init__(
        self, client: KubeClient, installation: str, namespaces: Sequence[str], listeners: Listeners
    ) -> None:
        self.enabled = True
        self.home = ""
        """The identity of the operator's own cluster. It is known before any link is made."""
        self.scope = PoolRef(installation, "", EVERY_POOL)
        self.connections: dict[str, RemoteConnection | Unknown] = {}
        self.recording: dict[str, str] = {}
        """The identities that are being recorded just now, and for which name."""
        self._namespaces = namespaces
        # A change to a WorkerCluster may concern any pool, and such changes come in bursts.
        for_all_pools = Listeners(
            pool_changed=lambda _: listeners.all_changed(),
            all_changed=lambda: listeners.all_changed(),
            finalizers_changed=lambda *change: listeners.finalizers_changed(*change),
        )
        source = Source(WORKER_CLUSTER, read_cluster, shared=True, namespaced=False)
        self.objects = Collection(client, source, (), for_all_pools)
        quiet = Listeners(stores_changed=lambda: listeners.stores_changed())
        self.kubeconfigs = Secrets(client, quiet, read_whole_secret)

    def known(
        self, ref: PoolRef | None = None, named: Sequence[str] = ()
    ) -> Mapping[str, ClusterObject] | Unknown:
        return self.objects.cached(ref or self.scope, named) if self.enabled else {}

    def connected(self) -> dict[str, Cluster]:
        return {
            name: connection.cluster
            for name, connection in self.connections.items()
            if isinstance(connection, RemoteConnection)
        }

    def collections(self) -> list[Collection[Any]]:
        theirs = [c for cluster in self.connected().values() for c in cluster.collections()]
        return [self.objects, *self.kubeconfigs.watched.values(), *theirs] if self.enabled else []

    def finalizer_owners(self, finalizers: Iterable[str]) -> set[PoolRef]:
        """Whose those finalizers of a WorkerCluster are, among this operator's pools."""
        refs = (
            PoolRef.from_cluster_finalizer(self.scope.installation, name) for name in finalizers
        )
        return {r for r in refs if r and (not self._namespaces or r.namespace in self._namespaces)}

    def having_objects(self, ref: PoolRef) -> set[str]:
        return {name for name, c in self.connected().items() if c.cached(ref).has_objects}

    def cached(self, ref: PoolRef, name: str, *, with_nodes: bool) -> ClusterView:
        connection = self._connection(ref, name)
        if isinstance(connection, Unknown):
            return ClusterView.unseen(connection)
        return connection.cluster.cached(ref, with_nodes=with_nodes)

    async def live(
        self, ref: PoolRef, name: str, *, every_kind: bool, with_nodes: bool
    ) -> ClusterView:
        connection, cached = (
            self._connection(ref, name),
            self.cached(ref, name, with_nodes=with_nodes),
        )
        if isinstance(connection, Unknown) or cached.unsynced:
            return cached
        try:
            # Another cluster's "not found" must never be taken for a cleanup.
            if await identity_of(connection.cluster.client) == connection.identity:
                return await connection.cluster.live(
                    ref, every_kind=every_kind, with_nodes=with_nodes
                )
        except KubeError:
            pass
        # Whether that is an outage is for the connection's own probe to say.
        return ClusterView.unseen(Unknown())

    def _connection(self, ref: PoolRef, name: str) -> RemoteConnection | Unknown:
        if not self.enabled:
            return Unknown("the operator has no right to read WorkerClusters", "ClusterNotFound")
        if isinstance(known := self.known(ref, [name]), Unknown):
            return known
        if name not in known:
            return Unknown("there is no such WorkerCluster", "ClusterNotFound")
        if not known[name].spec.allows(ref.namespace) and all(
            owner.namespace != ref.namespace
            for owner in self.finalizer_owners(known[name].finalizers)
        ):
            return Unknown("this namespace is not in its allowedNamespaces", "NamespaceNotAllowed")
        return self.connections.get(name, Unknown())
