"""What all trials share: the sandbox, the nursery, and one watch of each kind in each cluster."""

import asyncio
import ssl
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
from temporalio.client import Client

from faults.calls import FAR, LOCAL
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api import kinds
from poolkeeper.sandbox.processes.launcher import python_module
from poolkeeper.worker.watch import Watch
from support.chart import installed
from support.remote import second_cluster

ROOT = Path(__file__).parents[2]
RENDERED = (kinds.CONFIG_MAP, kinds.CONTROLLER_REVISION, kinds.DEPLOYMENT, kinds.DISRUPTION_BUDGET)
HELD = (kinds.WORKER_REGISTRY, kinds.WORKER_CLUSTER, kinds.SECRET)
_WATCHED = {
    LOCAL: (*RENDERED, *HELD, kinds.POD, kinds.WORKER, kinds.WORKER_POOL),
    FAR: (*RENDERED, kinds.POD),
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
        held = self._held = AsyncExitStack()
        # A socket's path must be short.
        self.nursery = Path(held.enter_context(tempfile.TemporaryDirectory())) / "nursery"
        argv = python_module("faults.nursery", self.nursery)
        env = {
            "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}",
            # Loading the system's authorities would be a tenth of an operator's work.
            "SSL_CERT_FILE": str(self.stack.clusters[0].ca_file),
        }
        service = self.stack.spawn("nursery", argv, env)
        held.callback(service.kill)
        self.release = await asyncio.to_thread(installed, self.stack)
        self.temporal = await Client.connect(self.stack.temporal_address)
        self.plain = await held.enter_async_context(_session(True))
        self.local = await self._connect(LOCAL, self.stack.clusters[0])
        await asyncio.to_thread(service.wait_for, [self.nursery.exists])
        self.up.set()
        return self

    async def __aexit__(self, *_):
        await self._held.aclose()

    async def far(self):
        async with self._connecting:
            if FAR not in self.clusters:
                await self._connect(FAR, await asyncio.to_thread(second_cluster, self.stack))
        return self.clusters[FAR]

    async def _connect(self, name, cluster):
        held = self._held
        kube = await held.enter_async_context(await KubeClient.connect(cluster.kubeconfig, "test"))
        session = _session(ssl.create_default_context(cafile=cluster.ca_file))
        access = Access(cluster, kube, await held.enter_async_context(session))
        for kind in _WATCHED[name]:
            access.lookouts.append(lookout := Lookout(self.oracles, name, kind))
            held.callback(asyncio.create_task(Watch(kube, kind, None, lookout).run()).cancel)
        await access.watching()
        self.clusters[name] = access
        return access


class Access:
    """The rig's own way into a cluster, which no fault touches."""

    def __init__(self, cluster, kube, session):
        self.cluster, self.kube, self.session = cluster, kube, session
        self.lookouts = []
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.tls.load_cert_chain(cluster.ca_file, cluster.ca_file.with_suffix(".key"))

    async def watching(self):
        for lookout in self.lookouts:
            await lookout.open.wait()


class Lookout:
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
        if self._show(obj, gone=False):
            self._known[obj["metadata"]["uid"]] = {"metadata": obj["metadata"]}

    def remove(self, obj):
        self._known.pop(obj["metadata"]["uid"], None)
        self._show(obj, gone=True)

    def connected(self):
        self.open.set()

    def disconnected(self, error):
        self.open.clear()

    def _show(self, obj, gone):
        metadata = obj["metadata"]
        metadata.pop("managedFields", None)
        # A trial's WorkerCluster is named after its namespace.
        if oracle := self._oracles.get(metadata.get("namespace") or metadata["name"]):
            oracle.see(self._cluster, self._kind, obj, gone)
        return oracle is not None


def _session(tls):
    connector = aiohttp.TCPConnector(ssl=tls, limit=0)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
