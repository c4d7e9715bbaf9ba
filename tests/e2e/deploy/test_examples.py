"""The Redis scheduler and the queue consumer in examples/, as their guides run them."""

import asyncio
import shutil
import sys

import psutil
import pytest

from poolkeeper.api.kinds import CONFIG_MAP, POD, SECRET, WORKER
from support.external.registries import EXAMPLES, ExternalRedis
from support.pools import Pool, process_of, uid
from support.waiting import eventually

pytestmark = pytest.mark.extended


async def test_the_redis_scheduler_runs_a_lost_job_again(harness, dead_port):
    stack = harness.stack
    shutil.copy(EXAMPLES / "redis/workers.lua", harness.folder)
    for name in ("pool.yaml", "scheduler.py"):
        # Other sandboxes on this machine give their pods the same addresses.
        text = (EXAMPLES / "redis" / name).read_text().replace("7070", str(dead_port))
        (harness.folder / name).write_text(text.replace("redis://valkey:6379/0", stack.valkey_url))
    await harness.create(SECRET, "valkey", stringData={"password": stack.valkey_password})
    await harness.kubectl("apply", "-f", harness.folder / "pool.yaml")
    await harness.operator.start()
    pool = await Pool(harness, "render").ready()

    async with ExternalRedis(stack.valkey_url, stack.valkey_password) as external:
        scheduler = (sys.executable, harness.folder / "scheduler.py", external.key(pool.ref))
        running = asyncio.create_task(harness.command(*scheduler, "film:3"))

        async def at_work():
            busy = {name for name, w in (await external.workers(pool.ref)).items() if w["claims"]}
            return [pod for pod in await pool.pods() if uid(pod) in busy and is_connected(pod)]

        (pod,) = await eventually(at_work)
        await harness.delete(POD, pod)
        output = await running

        assert f"film:3 was lost with {pod['metadata']['name']}" in output
        assert output.endswith("film:3 is done\n")
        assert not any(worker["claims"] for worker in (await external.workers(pool.ref)).values())


def is_connected(pod):
    process = process_of(pod)
    return process and any(c.raddr for c in psutil.Process(process).net_connections())


async def test_the_queue_consumer_finishes_its_job_when_its_pool_is_deleted(harness):
    stack = harness.stack
    program = (EXAMPLES / "queue/consumer.py").read_text()
    await harness.create(CONFIG_MAP, "consumer", data={"consumer.py": program})
    access = {"VALKEY_URL": stack.valkey_url, "VALKEY_PASSWORD": stack.valkey_password}
    await harness.create(SECRET, "queue", stringData=access)
    await harness.kubectl("apply", "-f", EXAMPLES / "queue/pool.yaml")
    await harness.operator.start()
    pool = Pool(harness, "consumers")

    async with ExternalRedis(stack.valkey_url, stack.valkey_password) as external:
        await external.redis.rpush("jobs", "film:3")

        async def is_claimed():
            return any(worker["spec"]["claims"] for worker in await pool.owned(WORKER))

        await eventually(is_claimed)
        await pool.delete()
        await pool.deleted()

        assert await external.redis.keys("jobs*") == ["jobs:done"]
        assert await external.redis.lrange("jobs:done", 0, -1) == ["film:3"]
