"""The WorkerClusters, and the operator's connection to each."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from poolkeeper.activities.cache.cluster import Cluster
from poolkeeper.activities.cache.collection import Collection
from poolkeeper.activities.cache.readers import read_cluster, read_secret
from poolkeeper.activities.cache.secrets import Secrets
from poolkeeper.activities.cache.store import EVERY_POOL, Listeners, Source
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import NAMESPACE, WORKER_CLUSTER, Json
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.clusters.outages import OutageState, needs_confirmation
from poolkeeper.plan.view import ClusterObject, ClusterView, Unknown

_PROBE_SECONDS = 3


@dataclass(frozen=True)
class RemoteConnection:
    cluster: Cluster
    identity: str


async def identity_of(client: KubeClient) -> str:
    """Return the UID of the cluster's kube-system namespace. The call is also a quick probe."""
    calls: set[asyncio.Task[Json]] = set()
    try:
        # A dropped request is never answered, even if the cluster recovers. So send several.
        for _ in range(_PROBE_SECONDS):
            request = client.request("GET", NAMESPACE.path(None, "kube-system"))
            calls.add(asyncio.create_task(request))
            done, _ = await asyncio.wait(calls, timeout=1, return_when=asyncio.FIRST_COMPLETED)
            if done:
                return str(done.pop().result()["metadata"]["uid"])
        raise KubeError(0, f"no answer from {client.server}: timed out")
    except (LookupError, TypeError):
        raise KubeError(0, f"{client.server} does not answer as Kubernetes does") from None
    finally:
        for task in calls:
            task.cancel()
        await asyncio.gather(*calls, return_exceptions=True)


class Remotes:
    def __init__(
        self, client: KubeClient, installation: str, namespaces: Sequence[str], listeners: Listeners
    ) -> None:
        self.enabled = True
        self.home = ""
        """The identity of the operator's own cluster, read before any other is connected."""
        self.scope = PoolRef(installation, "", EVERY_POOL)
        self.connections: dict[str, RemoteConnection | Unknown] = {}
        self.outages: dict[str, OutageState] = {}
        self.recording: dict[str, str] = {}
        """The cluster name for each identity that is being written to a status."""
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
        self.kubeconfigs = Secrets(client, quiet, partial(read_secret, every_key=True))

    def known(
        self, ref: PoolRef | None = None, named: Sequence[str] = ()
    ) -> Mapping[str, ClusterObject] | Unknown:
        return self.objects.cached(ref or self.scope, named) if self.enabled else {}

    def connected(self) -> dict[str, Cluster]:
        known = self.connections.items()
        return {name: c.cluster for name, c in known if isinstance(c, RemoteConnection)}

    @property
    def stands_by(self) -> bool:
        """Whether this replica leaves the workflows to others, which reach more clusters."""
        return any(state.stands_by for state in self.outages.values())

    def problem(self, name: str) -> Unknown | None:
        """Return why the cluster is not connected, or why one of its watches is unsynced."""
        if isinstance(connection := self.connections.get(name, Unknown()), Unknown):
            return connection
        stores = (s for kind in connection.cluster.essential() for s in kind.stores.values())
        unsynced = [store.unsynced for store in stores if store.unsynced]
        return max(unsynced, key=lambda unknown: bool(unknown.cause), default=None)

    def collections(self) -> list[Collection[Any]]:
        theirs = [c for cluster in self.connected().values() for c in cluster.collections()]
        return [self.objects, *self.kubeconfigs.watched.values(), *theirs] if self.enabled else []

    def finalizer_owners(self, finalizers: Iterable[str]) -> set[PoolRef]:
        """Return the pools of this operator that own these finalizers of a WorkerCluster."""
        installation = self.scope.installation
        refs = (PoolRef.from_cluster_finalizer(installation, name) for name in finalizers)
        return {r for r in refs if r and (not self._namespaces or r.namespace in self._namespaces)}

    def having_objects(self, ref: PoolRef) -> set[str]:
        return {name for name, c in self.connected().items() if c.cached(ref).has_objects}

    def cached(self, ref: PoolRef, name: str, *, with_nodes: bool) -> ClusterView:
        connection = self._connection(ref, name)
        if isinstance(connection, Unknown):
            view = ClusterView.unreachable(connection)
        else:
            view = connection.cluster.cached(ref, with_nodes=with_nodes)
        is_in_doubt = view.unsynced and needs_confirmation(self.problem(name))
        if is_in_doubt and not self.outages.get(name, OutageState()).is_confirmed:
            return ClusterView.unreachable(Unknown())
        return view

    async def live(
        self, ref: PoolRef, name: str, *, every_kind: bool, with_nodes: bool
    ) -> ClusterView:
        remote, cached = self._connection(ref, name), self.cached(ref, name, with_nodes=with_nodes)
        if isinstance(remote, Unknown) or cached.unsynced:
            return cached
        with suppress(KubeError):
            # Another cluster's "not found" must never be taken for a finished deletion.
            if await identity_of(remote.cluster.client) == remote.identity:
                return await remote.cluster.live(ref, every_kind=every_kind, with_nodes=with_nodes)
        # The connection's own probe decides whether this failure is an outage.
        return ClusterView.unreachable(Unknown())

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
