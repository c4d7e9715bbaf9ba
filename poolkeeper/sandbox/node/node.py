"""The Node object, and a task for each pod that is bound to it."""

import asyncio
import os
import platform
import sys
from collections.abc import AsyncIterator
from ipaddress import IPv4Address
from pathlib import Path

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import NODE, POD, Json
from poolkeeper.sandbox.loopback import HOST
from poolkeeper.sandbox.node.container import timestamp
from poolkeeper.sandbox.node.names import ready_file
from poolkeeper.sandbox.node.pod import Pod
from poolkeeper.sandbox.node.runtime import Runtime
from poolkeeper.sandbox.programs import KUBERNETES_VERSION
from poolkeeper.worker.watches.watch import Watch

_CAPACITY = {"pods": "100k", "cpu": "100k", "memory": "1Pi", "ephemeral-storage": "1Pi"}
_CONCURRENT_WRITES = 16


class Node:
    """Receives the events of a watch on the pods that are bound to this node."""

    def __init__(self, cluster: str, client: KubeClient, runtime: Runtime) -> None:
        self._name = f"{cluster}-node"
        self._client = client
        self._runtime = runtime
        self._pods: dict[str, Pod] = {}
        self._tasks = asyncio.TaskGroup()
        self._writing = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._last_ip = IPv4Address("127.1.0.0")

    async def run(self) -> None:
        async with self._tasks:
            await self._register()
            await Watch(self._client, POD, None, self, fields=f"spec.nodeName={self._name}").run()

    async def replace(self, pages: AsyncIterator[Json]) -> None:
        listed = {obj["metadata"]["uid"]: obj async for page in pages for obj in page["items"]}
        for uid in self._pods.keys() - listed.keys():
            self._pods.pop(uid).mark_deleted()
        for obj in listed.values():
            self._last_ip = max(self._last_ip, IPv4Address(obj["status"].get("podIP", HOST)))
        for obj in listed.values():
            self.put(obj)

    def put(self, obj: Json) -> None:
        uid = obj["metadata"]["uid"]
        if uid in self._pods:
            self._pods[uid].update(obj)
            return
        ip = obj["status"].get("podIP") or self._next_ip()
        self._pods[uid] = Pod(obj, ip, self._client, self._runtime, self._writing)
        self._tasks.create_task(self._pods[uid].run())

    def remove(self, obj: Json) -> None:
        if pod := self._pods.pop(obj["metadata"]["uid"], None):
            pod.mark_deleted()

    def connected(self) -> None:
        Path(ready_file(os.getpid())).touch()

    def disconnected(self, error: KubeError) -> None:
        pass

    def _next_ip(self) -> str:
        if sys.platform != "linux":
            return HOST  # Only Linux answers on the whole loopback network.
        self._last_ip += 1
        return str(self._last_ip)

    async def _register(self) -> None:
        labels = {"kubernetes.io/hostname": self._name, "kubernetes.io/os": "linux"}
        if await self._client.get(NODE, None, self._name) is None:
            body = {"metadata": {"name": self._name, "labels": labels}, "status": _node_status()}
            await self._client.create(NODE, None, body)


def _node_status() -> Json:
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    return {
        "capacity": _CAPACITY,
        "allocatable": _CAPACITY,
        "addresses": [{"type": "InternalIP", "address": HOST}],
        "conditions": [{**ready, "lastTransitionTime": timestamp()}],
        "nodeInfo": {
            "kubeletVersion": f"v{KUBERNETES_VERSION}",
            "containerRuntimeVersion": f"process://{platform.python_version()}",
        },
    }
