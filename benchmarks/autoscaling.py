"""How soon a pool at zero answers its first job, and what following many queues costs."""

import argparse
import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import command
from bench import POOLKEEPER, Bench, running_bench
from environment import NAMESPACE
from results import check_target, percentile

from poolkeeper.api import keys
from poolkeeper.api.kinds import POD, SECRET, WORKER_POOL, WORKER_REGISTRY
from support.queues.systems import Broker, Celery

SECONDS = 60


async def create_registries(bench: Bench, broker: Broker) -> None:
    named = {"metadata": {"name": "broker"}}
    await bench.kube.create(SECRET, NAMESPACE, named | {"stringData": broker.secret})
    on_redis = {"url": broker.url, "secretRef": {"name": "broker"}}
    temporal = {"address": bench.sandbox.temporal_address}
    for name, spec in {"celery": on_redis, "rq": on_redis, "temporal": temporal}.items():
        body = {"metadata": {"name": name}, "spec": {name: spec}}
        await bench.kube.create(WORKER_REGISTRY, NAMESPACE, body)


async def first_pods(samples: int) -> None:
    async with running_bench() as bench:
        bench.start(POOLKEEPER)
        await create_registries(bench, broker := Broker.valkey(bench.sandbox))
        pods = await bench.watch(POD, lambda pod: pod["metadata"]["labels"][keys.POOL], NAMESPACE)
        ready = await bench.watch(WORKER_POOL, lambda pool: pool.get("status", {}).get("autoscale"))

        async def sample(
            name: str, send: Callable[[str], Awaitable[object]], **spec: object
        ) -> float:
            await bench.create_pool(NAMESPACE, name, 0, autoscale={"queues": [name]}, **spec)
            await ready.until(lambda: (NAMESPACE, name) in ready.entries)
            await asyncio.sleep(random.uniform(2, 7))  # Any moment of the polls and the cache.
            started = time.monotonic()
            await send(name)
            seconds = await pods.until(lambda: name in pods.entries.values(), 60) - started
            await bench.edit_pool(NAMESPACE, name, autoscale=None, drain={"timeout": "0s"})
            return seconds

        async def send_task(queue: str) -> None:
            Celery(broker).send(["", "job", None], queue=queue)

        async def start_workflow(queue: str) -> None:
            await bench.temporal.start_workflow("Job", id=queue, task_queue=queue)

        for system, send, most, spec in (
            ("celery", send_task, 2, {}),
            ("temporal", start_workflow, 7, {"temporal": {"versioning": False}}),
        ):
            spec |= {"registryRef": {"name": system}}
            seconds = [await sample(f"{system}-{n}", send, **spec) for n in range(samples)]
            print(f"{system}: the first job to the first pod's creation, {samples} samples")
            check_target("median", percentile(seconds, 50), most, " s")
            check_target("worst", max(seconds), most, " s")


async def many_pools(count: int) -> None:
    """The pods run no process. This benchmark writes what an RQ worker in each would."""
    async with running_bench() as bench:
        bench.start(POOLKEEPER)
        await create_registries(bench, broker := Broker.valkey(bench.sandbox))
        names, server = [f"pool-{n}" for n in range(count)], broker.redis()
        pods = await bench.watch(POD, lambda pod: pod["status"].get("podIP"), NAMESPACE)
        for name in names:
            policy = {"queues": [name], "jobsPerWorker": 10, "scaleDownAfter": "1h"}
            await bench.create_pool(
                NAMESPACE, name, 1, autoscale=policy, registryRef={"name": "rq"}
            )
        await pods.until(lambda: len(pods.entries) == count)
        workers = {f"rq:worker:{pod}": pod for _, pod in pods.entries}
        for key, pod in workers.items():
            server.hset(key, mapping={"hostname": pod, "birth": datetime.now(UTC).isoformat()})
        server.sadd("rq:workers", *workers)

        async def churn(seconds: int) -> None:
            for _ in range(seconds):
                with server.pipeline() as batch:
                    for name, key in zip(names, workers, strict=True):
                        batch.delete(queue := f"rq:queue:{name}")
                        batch.rpush(queue, *range(random.randint(1, 9)))
                        batch.hset(key, "state", random.choice(["busy", "idle"]))
                    batch.execute()
                await asyncio.sleep(1)

        await churn(45)
        await bench.ready.until(lambda: len(bench.ready.entries) == count)
        versions = await bench.watch(WORKER_POOL, lambda pool: pool["metadata"]["resourceVersion"])
        written = dict(versions.entries)
        before, started = bench.usage.cpu_seconds()[POOLKEEPER], time.monotonic()
        await churn(SECONDS)
        spent, elapsed = bench.usage.cpu_seconds()[POOLKEEPER] - before, time.monotonic() - started
    print(f"{count} pools of one worker, whose queues and workers change every second")
    check_target("share of a core", 100 * spent / elapsed, 5, "%")
    check_target("pools written to", len(versions.entries.items() - written.items()), 0)


async def measure(samples: int, pools: int) -> None:
    await many_pools(pools)
    await first_pods(samples)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=command.positive_integer, default=15)
    parser.add_argument("--pools", type=command.positive_integer, default=200)
    arguments = parser.parse_args()
    command.run(measure(arguments.samples, arguments.pools))
