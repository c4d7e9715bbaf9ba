"""From a pool's deletion, or from its cluster's return, to its objects there being gone."""

import argparse
import asyncio
import time
from contextlib import AsyncExitStack

import command
from rig import HOLLOW, NAMESPACE, running_operator, summarise

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api import marks
from poolkeeper.api.kinds import CONFIG_MAP, DEPLOYMENT, POD, SECRET, WORKER_CLUSTER, WORKER_POOL
from poolkeeper.sandbox.observer import History, observe
from poolkeeper.sandbox.stack import Cluster, Sandbox
from support.proxy.kubernetes import KubernetesProxy, kubeconfig_for
from support.waiting import eventually

REPLICAS = 3
REST_SECONDS = 1.0


class Trial:
    def __init__(self, client: KubeClient, proxy: KubernetesProxy, there: list[History]) -> None:
        self.client, self.proxy, self.there = client, proxy, there

    async def run(self, name: str, outage: str | None = None, seconds: float = 0) -> float:
        settings = {"name": "settings", "template": {"apiVersion": "v1", "kind": "ConfigMap"}}
        spec = {"replicas": REPLICAS, "template": HOLLOW, "resources": [settings]}
        spec["placement"] = {"clusters": [{"name": "far"}]}
        body = {"metadata": {"name": name}, "spec": spec}
        made = await self.client.create(WORKER_POOL, NAMESPACE, body)
        await eventually(lambda: self._has(name, "readyReplicas", REPLICAS))
        await asyncio.sleep(REST_SECONDS)

        if outage:
            getattr(self.proxy, outage)()
        started = time.monotonic()
        await self.client.delete(WORKER_POOL, NAMESPACE, name, uid=made["metadata"]["uid"])
        if outage:
            await eventually(lambda: self._has(name, "pendingDeletionsTotal", 1))
            await asyncio.sleep(seconds)
            self.proxy.come_back()
            started = time.monotonic()
        for history in self.there:
            await history.until(lambda h=history: not any(map(_is_ours, h.current.values())))
        return time.monotonic() - started

    async def _has(self, name: str, field: str, value: int) -> bool:
        found = await self.client.get(WORKER_POOL, NAMESPACE, name) or {}
        return bool(found.get("status", {}).get(field) == value)


def _is_ours(obj: dict) -> bool:
    return marks.POOL in obj["metadata"].get("labels", {})


async def measure(sandbox: Sandbox, far: Cluster, samples: int, long_outage: float) -> None:
    async with AsyncExitStack() as held:
        client, direct = [
            await held.enter_async_context(await KubeClient.connect(c.kubeconfig, agent="bench"))
            for c in (sandbox.clusters[0], far)
        ]
        proxy = await held.enter_async_context(KubernetesProxy(far, tls=True))
        there = [
            await held.enter_async_context(observe(direct, kind, NAMESPACE))
            for kind in (POD, DEPLOYMENT, CONFIG_MAP)
        ]
        named, kubeconfig = (
            {"metadata": {"name": "far"}},
            kubeconfig_for(proxy.url, far, {"token": far.token}),
        )
        await client.create(SECRET, NAMESPACE, named | {"stringData": {"kubeconfig": kubeconfig}})
        spec = {"kubeconfigSecretRef": {"name": "far"}, "allowedNamespaces": [NAMESPACE]}
        await client.create(WORKER_CLUSTER, None, named | {"spec": spec})

        trial = Trial(client, proxy, there)
        times = [await trial.run(f"reachable-{n}") for n in range(samples)]
        summarise("Pool deleted to its remote pods and objects gone", times)
        for outage, how in (("go_down", "reset connections"), ("hang", "never answered")):
            # Spread over the probes' rhythm.
            waits = [0.7 * n for n in range(max(samples // 3, 2))]
            times = [await trial.run(f"{how[0]}-{n}", outage, s) for n, s in enumerate(waits)]
            summarise(f"Return of a cluster that {how} to the same", times)
        elapsed = await trial.run("long", "hang", long_outage)
        print(f"After {long_outage:.0f} s without an answer: {1000 * elapsed:.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=command.how_many, default=15)
    parser.add_argument("--long-outage", type=command.positive, default=150, help="in seconds")
    options = parser.parse_args()
    with running_operator() as stack:
        command.run(measure(stack, stack.add_cluster(), options.samples, options.long_outage))
