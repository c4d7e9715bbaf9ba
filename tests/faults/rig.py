"""What all experiments share: the sandbox, and one watch of each kind in each cluster."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

from temporalio.client import Client

from faults.calls import LOCAL, REMOTE
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api import kinds
from poolkeeper.worker.watches.watch import Watch
from support.chart import installed
from support.e2e.remote import second_cluster

ROOT = Path(__file__).parents[2]
RENDERED = (kinds.CONFIG_MAP, kinds.CONTROLLER_REVISION, kinds.DEPLOYMENT, kinds.DISRUPTION_BUDGET)
REFERENCED = (kinds.WORKER_REGISTRY, kinds.WORKER_CLUSTER, kinds.SECRET)
_WATCHED = {
    LOCAL: (*RENDERED, *REFERENCED, kinds.POD, kinds.WORKER, kinds.WORKER_POOL),
    REMOTE: (*RENDERED, kinds.POD),
}


class Rig:
    def __init__(self, stack, folder):
        self.stack, self.folder = stack, folder
        self.oracles = {}
        """By namespace."""
        self.up = asyncio.Event()
        """Clear while a shared service is being restarted."""
        self.restarts = 0
        self.clusters = {}
        self._connecting = asyncio.Lock()

    async def __aenter__(self):
        self._exit_stack = AsyncExitStack()
        self.release = await asyncio.to_thread(installed, self.stack)
        self.temporal = await Client.connect(self.stack.temporal_address)
        self.local = await self._connect(LOCAL, self.stack.clusters[0])
        self.up.set()
        return self

    async def __aexit__(self, *_):
        await self._exit_stack.aclose()

    async def remote(self):
        async with self._connecting:
            if REMOTE not in self.clusters:
                await self._connect(REMOTE, await asyncio.to_thread(second_cluster, self.stack))
        return self.clusters[REMOTE]

    async def _connect(self, name, cluster):
        kube = await self._exit_stack.enter_async_context(
            await KubeClient.connect(cluster.kubeconfig, "test")
        )
        access = ClusterAccess(cluster, kube)
        for kind in _WATCHED[name]:
            access.sinks.append(sink := WatchSink(self.oracles, name, kind))
            self._exit_stack.callback(
                asyncio.create_task(Watch(kube, kind, None, sink).run()).cancel
            )
        await access.watching()
        self.clusters[name] = access
        return access


class ClusterAccess:
    """The rig's own connection to a cluster, which no fault affects."""

    def __init__(self, cluster, kube):
        self.cluster, self.kube = cluster, kube
        self.sinks = []

    async def watching(self):
        for sink in self.sinks:
            await sink.open.wait()


class WatchSink:
    """A watch's sink, which shows each change to the oracle of its namespace."""

    def __init__(self, oracles, cluster, kind):
        self._oracles, self._cluster, self._kind = oracles, cluster, kind
        self._known = {}
        self.open = asyncio.Event()

    async def replace(self, pages):
        listed = {obj["metadata"]["uid"]: obj async for page in pages for obj in page["items"]}
        for uid in self._known.keys() - listed.keys():
            self.remove(self._known[uid])
        for obj in listed.values():
            self.put(obj)

    def put(self, obj):
        if self._show(obj, removed=False):
            self._known[obj["metadata"]["uid"]] = {"metadata": obj["metadata"]}

    def remove(self, obj):
        self._known.pop(obj["metadata"]["uid"], None)
        self._show(obj, removed=True)

    def connected(self):
        self.open.set()

    def disconnected(self, error):
        self.open.clear()

    def _show(self, obj, removed):
        metadata = obj["metadata"]
        metadata.pop("managedFields", None)
        # An experiment's WorkerCluster is named after its namespace.
        if oracle := self._oracles.get(metadata.get("namespace") or metadata["name"]):
            oracle.see(self._cluster, self._kind, obj, removed)
        return oracle is not None
