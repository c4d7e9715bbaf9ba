"""The step of `demo --full` that deletes a pool while one of its two clusters is down."""

import asyncio
import json
import time
from base64 import b64encode

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api.kinds import POD, WORKER_POOL, Json
from poolkeeper.sandbox.demo.driver import NAMESPACE, BrokenPromise, Driver, manifest
from poolkeeper.sandbox.stack import Cluster

POOL = "spread"


async def span_clusters(demo: Driver) -> None:
    """No leaks: a pool is deleted while its second cluster is down"""
    demo.announce("start a second cluster, and place 1 worker here for every 2 there")
    remote = await asyncio.to_thread(demo.sandbox.add_cluster)
    await demo.apply(_manifests(remote))
    clusters = [worker["spec"]["cluster"] for worker in await demo.active(3)]
    demo.confirm(
        f"{clusters.count('local')} Active here, {clusters.count(remote.name)} in {remote.name}"
    )

    demo.announce(f"kill the API server of {remote.name}, and delete the pool")
    await asyncio.to_thread(remote.api_server.kill)
    states = await demo.expect("the pool", demo.pools, lambda: demo.pools.states[POOL])
    uid = states[-1]["metadata"]["uid"]
    await demo.client.delete(WORKER_POOL, NAMESPACE, POOL, uid=uid)
    pending = await demo.expect(
        "a pending deletion", demo.pools, lambda: states[-1]["status"].get("pendingDeletions")
    )
    demo.confirm(f"the pool's status shows the pending deletion: {pending[0]['target']}")

    demo.announce("start that API server again")
    await asyncio.to_thread(remote.api_server.start)
    returned = time.monotonic()
    await demo.expect("the pool's deletion", demo.pools, lambda: uid not in demo.pools.current)
    async with await KubeClient.connect(remote.kubeconfig, agent="demo") as client:
        if await client.items(POD, NAMESPACE):
            raise BrokenPromise(f"the deleted pool left pods in {remote.name}")
    demo.confirm(
        f"{time.monotonic() - returned:.1f} s later the pool and its remote pods were deleted"
    )


def _manifests(remote: Cluster) -> list[Json]:
    authority = b64encode(remote.ca_file.read_bytes()).decode()
    endpoint = {"server": remote.server, "certificate-authority-data": authority}
    kubeconfig = {
        "contexts": [{"name": "remote", "context": {"cluster": "remote", "user": "remote"}}],
        "clusters": [{"name": "remote", "cluster": endpoint}],
        "users": [{"name": "remote", "user": {"token": remote.token}}],
    }
    cluster = {"kubeconfigSecretRef": {"name": remote.name}, "allowedNamespaces": [NAMESPACE]}
    pool = {
        "replicas": 3,
        "placement": {"clusters": [{"name": "local"}, {"name": remote.name, "weight": 2}]},
        "template": {"spec": {"containers": [{"name": "worker", "image": "demo-worker:v1"}]}},
    }
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": remote.name}}
    return [
        secret | {"stringData": {"kubeconfig": json.dumps(kubeconfig)}},
        manifest("WorkerCluster", remote.name, cluster),
        manifest("WorkerPool", POOL, pool),
    ]
