"""What a busy scheduler costs a settled pool in Valkey: passes, history and writes."""

import argparse
import asyncio
import itertools
import time

import command
from environment import NAMESPACE, POD_TEMPLATE, running_operator
from temporalio.client import Client

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api.kinds import SECRET, WORKER_POOL, WORKER_REGISTRY
from poolkeeper.api.names import PoolRef
from poolkeeper.sandbox.stack import Sandbox
from support.external.registries import ExternalRedis
from support.waiting import eventually

REF = PoolRef("bench", NAMESPACE, "bench")
WORKERS, PER_SECOND, SECONDS = 100, 1000, 30
REST_SECONDS = 3


async def measure(sandbox: Sandbox) -> None:
    temporal = await Client.connect(sandbox.temporal_address)
    async with (
        await KubeClient.connect(sandbox.clusters[0].kubeconfig, agent="bench") as client,
        ExternalRedis(sandbox.valkey_url, sandbox.valkey_password) as store,
    ):
        named = {"metadata": {"name": REF.name}}
        redis = {"url": sandbox.valkey_url, "secretRef": {"name": REF.name}}
        pool = {"replicas": WORKERS, "registryRef": {"name": REF.name}, "template": POD_TEMPLATE}
        for kind, body in (
            (SECRET, {"stringData": {"password": sandbox.valkey_password}}),
            (WORKER_REGISTRY, {"spec": {"redis": redis}}),
            (WORKER_POOL, {"spec": pool}),
        ):
            await client.create(kind, NAMESPACE, named | body)

        async def all_registered() -> list[str] | None:
            found = list(await store.workers(REF))
            return found if len(found) == WORKERS else None

        async def cost() -> tuple[int, int, str]:
            workflow = temporal.get_workflow_handle(REF.workflow_id)
            found = await client.get(WORKER_POOL, NAMESPACE, REF.name) or {}
            passes, described = (await workflow.query("state"))["passes"], await workflow.describe()
            return passes, described.history_length, found["metadata"]["resourceVersion"]

        workers = await eventually(all_registered)
        await asyncio.sleep(REST_SECONDS)
        before, started = await cost(), time.monotonic()
        claimed = await asyncio.gather(
            *(schedule(store, workers[n::10], started) for n in range(10))
        )
        rate = sum(claimed) / (time.monotonic() - started)
        await asyncio.sleep(REST_SECONDS)
        after = await cost()
    print(f"{sum(claimed)} claims and as many releases on {WORKERS} workers, {rate:.0f} a second")
    print(f"  {after[0] - before[0]} passes, {after[1] - before[1]} history events")
    print(f"  the pool was {'not ' if after[2] == before[2] else ''}written")


async def schedule(store: ExternalRedis, workers: list[str], started: float) -> int:
    """A tenth of the load. Each claim stays open until its worker is claimed again."""
    total, gap = PER_SECOND * SECONDS // 10, 10 / PER_SECOND
    for number, worker in zip(range(total), itertools.cycle(workers)):
        await asyncio.sleep(started + number * gap - time.monotonic())
        await store.release(REF, worker, "job")
        await store.claim(REF, worker, "job")
    return total


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with running_operator() as stack:
        command.run(measure(stack))
