"""From a pool's deletion, or from its cluster's return, to the deletion of its remote objects."""

import argparse
import asyncio
import time
from contextlib import AsyncExitStack

import command
from environment import NAMESPACE, POD_TEMPLATE, running_operator, summarise

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api import keys
from poolkeeper.api.kinds import CONFIG_MAP, DEPLOYMENT, POD, SECRET, WORKER_CLUSTER, WORKER_POOL
from poolkeeper.sandbox.observer import History, observe
from poolkeeper.sandbox.stack import Cluster, Sandbox
from support.proxy.kubernetes import KubernetesProxy, kubeconfig_for
from support.waiting import eventually

REPLICAS = 3
REST_SECONDS = 1.0


class DeletionTimer:
    def __init__(
        self, client: KubeClient, proxy: KubernetesProxy, histories: list[History]
    ) -> None:
        self.client, self.proxy, self.histories = client, proxy, histories

    async def run(self, name: str, outage: str | None = None, seconds: float = 0) -> float:
        settings = {"name": "settings", "template": {"apiVersion": "v1", "kind": "ConfigMap"}}
        spec = {"replicas": REPLICAS, "template": POD_TEMPLATE, "resources": [settings]}
        spec["placement"] = {"clusters": [{"name": "remote"}]}
        body = {"metadata": {"name": name}, "spec": spec}
        created = await self.client.create(WORKER_POOL, NAMESPACE, body)
        await eventually(lambda: self._has(name, "readyReplicas", REPLICAS))
        await asyncio.sleep(REST_SECONDS)

        if outage:
            getattr(self.proxy, outage)()
        started = time.monotonic()
        await self.client.delete(WORKER_POOL, NAMESPACE, name, uid=created["metadata"]["uid"])
        if outage:
            await eventually(lambda: self._has(name, "pendingDeletionsTotal", 1))
            await asyncio.sleep(seconds)
            self.proxy.come_back()
            started = time.monotonic()
        for history in self.histories:
            await history.until(lambda h=history: not any(map(_is_ours, h.current.values())))
        return time.monotonic() - started

    async def _has(self, name: str, field: str, value: int) -> bool:
        found = await self.client.get(WORKER_POOL, NAMESPACE, name) or {}
        return bool(found.get("status", {}).get(field) == value)


def _is_ours(obj: dict) -> bool:
    return keys.POOL in obj["metadata"].get("labels", {})


async def measure(sandbox: Sandbox, remote: Cluster, samples: int, long_outage: float) -> None:
    async with AsyncExitStack() as exit_stack:
        client, direct = [
            await exit_stack.enter_async_context(
                await KubeClient.connect(c.kubeconfig, agent="bench")
            )
            for c in (sandbox.clusters[0], remote)
        ]
        proxy = await exit_stack.enter_async_context(KubernetesProxy(remote, tls=True))
        histories = [
            await exit_stack.enter_async_context(observe(direct, kind, NAMESPACE))
            for kind in (POD, DEPLOYMENT, CONFIG_MAP)
        ]
        named, kubeconfig = (
            {"metadata": {"name": "remote"}},
            kubeconfig_for(proxy.url, remote, {"token": remote.token}),
        )
        await client.create(SECRET, NAMESPACE, named | {"stringData": {"kubeconfig": kubeconfig}})
        spec = {"kubeconfigSecretRef": {"name": "remote"}, "allowedNamespaces": [NAMESPACE]}
        await client.create(WORKER_CLUSTER, None, named | {"spec": spec})

        timer = DeletionTimer(client, proxy, histories)
        times = [await timer.run(f"reachable-{n}") for n in range(samples)]
        summarise("Pool deleted to its remote pods and objects gone", times)
        for outage, how in (("go_down", "reset connections"), ("hang", "never answered")):
            # The waits are spread over the interval between probes.
            waits = [0.7 * n for n in range(max(samples // 3, 2))]
            times = [await timer.run(f"{how[0]}-{n}", outage, s) for n, s in enumerate(waits)]
            summarise(f"Return of a cluster that {how} to the same", times)
        elapsed = await timer.run("long", "hang", long_outage)
        print(f"After {long_outage:.0f} s without an answer: {1000 * elapsed:.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=command.positive_integer, default=15)
    parser.add_argument("--long-outage", type=command.positive, default=150, help="in seconds")
    options = parser.parse_args()
    with running_operator() as stack:
        command.run(measure(stack, stack.add_cluster(), options.samples, options.long_outage))
