"""The demo's scene with two clusters."""

import asyncio
import json
import time
from base64 import b64encode

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api.kinds import API_VERSION, POD, WORKER_POOL, Json
from poolkeeper.sandbox.demo.driver import NAMESPACE, BrokenPromise, Stage
from poolkeeper.sandbox.stack import Cluster

POOL = "spread"


async def span_clusters(stage: Stage) -> None:
    """No leaks: a pool is deleted while its second cluster is down"""
    stage.do("start a second cluster, and place 1 worker here for every 2 there")
    far = await asyncio.to_thread(stage.sandbox.add_cluster)
    await stage.apply(_manifests(far))
    places = [worker["spec"]["cluster"] for worker in await stage.active(3)]
    stage.saw(f"{places.count('local')} is Active here, and {places.count(far.name)} in {far.name}")

    stage.do(f"kill the API server of {far.name}, and delete the pool")
    await asyncio.to_thread(far.api_server.kill)
    states = await stage.expect("the pool", stage.pools, lambda: stage.pools.states[POOL])
    uid = states[-1]["metadata"]["uid"]
    await stage.client.delete(WORKER_POOL, NAMESPACE, POOL, uid=uid)
    owed = await stage.expect(
        "a debt to show", stage.pools, lambda: states[-1]["status"].get("pendingDeletions")
    )
    stage.saw(f"its status shows what is owed: {owed[0]['target']}")

    stage.do("start that API server again")
    await asyncio.to_thread(far.api_server.start)
    returned = time.monotonic()
    await stage.expect("the pool to go", stage.pools, lambda: uid not in stage.pools.current)
    async with await KubeClient.connect(far.kubeconfig, agent="demo") as client:
        if await client.items(POD, NAMESPACE):
            raise BrokenPromise(f"the pool has gone, and left pods in {far.name}")
    stage.saw(f"{time.monotonic() - returned:.1f} s later its pods there had gone, and so had it")


def _manifests(far: Cluster) -> list[Json]:
    authority = b64encode(far.ca_file.read_bytes()).decode()
    place = {"server": far.server, "certificate-authority-data": authority}
    kubeconfig = {
        "contexts": [{"name": "far", "context": {"cluster": "far", "user": "far"}}],
        "clusters": [{"name": "far", "cluster": place}],
        "users": [{"name": "far", "user": {"token": far.token}}],
    }
    cluster = {"kubeconfigSecretRef": {"name": far.name}, "allowedNamespaces": [NAMESPACE]}
    pool = {
        "replicas": 3,
        "placement": {"clusters": [{"name": "local"}, {"name": far.name, "weight": 2}]},
        "template": {"spec": {"containers": [{"name": "worker", "image": "demo-worker:v1"}]}},
    }
    secret = {"stringData": {"kubeconfig": json.dumps(kubeconfig)}}
    return [
        {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}
        for api_version, kind, name, body in (
            ("v1", "Secret", far.name, secret),
            (API_VERSION, "WorkerCluster", far.name, {"spec": cluster}),
            (API_VERSION, "WorkerPool", POOL, {"spec": pool}),
        )
    ]
