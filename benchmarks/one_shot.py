"""From a burst of queued GitHub jobs to a pod, and then a runner, for each."""

import argparse
import asyncio
import re
import time

import command
from environment import NAMESPACE, POD_TEMPLATE, running_operator, summarise

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api.kinds import POD, SECRET, WORKER_POOL, WORKER_REGISTRY
from poolkeeper.sandbox.observer import History, observe
from poolkeeper.sandbox.stack import Sandbox
from support.github import FakeGitHub
from support.waiting import eventually

JOBS = 200


async def measure(sandbox: Sandbox, samples: int) -> None:
    log = sandbox.directory / "operator.log"
    address = await eventually(lambda: re.findall(r"webhooks on (\S+)", log.read_text()))
    async with (
        await KubeClient.connect(sandbox.clusters[0].kubeconfig, agent="bench") as client,
        observe(client, POD, NAMESPACE) as pods,
    ):
        results = [await sample(client, pods, address[0], f"burst-{n}") for n in range(samples)]
    summarise(f"First of {JOBS} webhooks to all pods created", [r[0] for r in results])
    summarise("The same, to all their runners registered", [r[1] for r in results])


async def sample(client: KubeClient, pods: History, address: str, name: str) -> tuple[float, float]:
    async with FakeGitHub(auto_connect=True) as github:
        named = {"metadata": {"name": name}}
        await client.create(SECRET, NAMESPACE, named | {"stringData": github.secret})
        spec = github.spec(name, webhook={"secretRef": {"name": name}})
        await client.create(WORKER_REGISTRY, NAMESPACE, named | {"spec": spec})
        pool = {"lifecycle": "OneShot", "registryRef": {"name": name}, "template": POD_TEMPLATE}
        pool |= {"replicas": 0, "autoscale": {"max": JOBS}}
        created = await client.create(WORKER_POOL, NAMESPACE, named | {"spec": pool})

        async def is_ready() -> bool:
            status = (await client.get(WORKER_POOL, NAMESPACE, name) or {}).get("status", {})
            return any(c["reason"] == "WorkersActive" for c in status.get("conditions", ()))

        await eventually(is_ready)
        url, slots = f"http://{address}/webhooks/github/{NAMESPACE}/{name}", asyncio.Semaphore(20)

        async def deliver() -> None:
            async with slots:
                assert await github.deliver(url, github.event(github.queue(name))) == 200

        started = time.monotonic()
        async with asyncio.TaskGroup() as group:
            for _ in range(JOBS):
                group.create_task(deliver())
            await pods.until(lambda: len(pods.current) >= JOBS)
            created = time.monotonic() - started
        await eventually(lambda: len(github.registered) >= JOBS, timeout=120)
        registered = time.monotonic() - started

        await client.delete(WORKER_POOL, NAMESPACE, name, uid=created["metadata"]["uid"])
        await pods.until(lambda: not pods.current, timeout=120)

        async def is_deleted() -> bool:
            return await client.get(WORKER_POOL, NAMESPACE, name) is None

        await eventually(is_deleted)
        await client.request("DELETE", WORKER_REGISTRY.path(NAMESPACE, name))
    return created, registered


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=command.positive_integer, default=5)
    count = parser.parse_args().samples
    with running_operator("--webhook-address=127.0.0.1:0") as stack:
        command.run(measure(stack, count))
