"""The Redis scheduler and the queue consumer in examples/, as their guides run them."""

import asyncio
import shutil
import sys

import psutil

from poolkeeper.api.kinds import CONFIG_MAP, POD, SECRET, WORKER
from support.pools import Pool, process_of, uid
from support.stores import EXAMPLES, RedisSide
from support.waiting import eventually


async def test_the_redis_scheduler_runs_a_lost_job_again(site, dead_port):
    stack = site.stack
    shutil.copy(EXAMPLES / "redis/workers.lua", site.folder)
    for name in ("pool.yaml", "scheduler.py"):
        # Other sandboxes on this machine give their pods the same addresses.
        text = (EXAMPLES / "redis" / name).read_text().replace("7070", str(dead_port))
        (site.folder / name).write_text(text.replace("redis://valkey:6379/0", stack.valkey_url))
    await site.create(SECRET, "valkey", stringData={"password": stack.valkey_password})
    await site.kubectl("apply", "-f", site.folder / "pool.yaml")
    await site.operator.start()
    pool = await Pool(site, "render").ready()

    async with RedisSide(stack.valkey_url, stack.valkey_password) as side:
        scheduler = (sys.executable, site.folder / "scheduler.py", side.key(pool.ref))
        running = asyncio.create_task(site.command(*scheduler, "film:3"))

        async def at_work():
            busy = {name for name, w in (await side.workers(pool.ref)).items() if w["claims"]}
            return [pod for pod in await pool.pods() if uid(pod) in busy and is_connected(pod)]

        (pod,) = await eventually(at_work)
        await site.delete(POD, pod)
        output = await running

        assert f"film:3 was lost with {pod['metadata']['name']}" in output
        assert output.endswith("film:3 is done\n")
        assert not any(worker["claims"] for worker in (await side.workers(pool.ref)).values())


def is_connected(pod):
    process = process_of(pod)
    return process and any(c.raddr for c in psutil.Process(process).net_connections())


async def test_the_queue_consumer_finishes_its_job_when_its_pool_is_deleted(site):
    stack = site.stack
    program = (EXAMPLES / "queue/consumer.py").read_text()
    await site.create(CONFIG_MAP, "consumer", data={"consumer.py": program})
    access = {"VALKEY_URL": stack.valkey_url, "VALKEY_PASSWORD": stack.valkey_password}
    await site.create(SECRET, "queue", stringData=access)
    await site.kubectl("apply", "-f", EXAMPLES / "queue/pool.yaml")
    await site.operator.start()
    pool = Pool(site, "consumers")

    async with RedisSide(stack.valkey_url, stack.valkey_password) as side:
        await side.redis.rpush("jobs", "film:3")

        async def is_claimed():
            return any(worker["spec"]["claims"] for worker in await pool.owned(WORKER))

        await eventually(is_claimed)
        await pool.delete()
        await pool.gone()

        assert await side.redis.keys("jobs*") == ["jobs:done"]
        assert await side.redis.lrange("jobs:done", 0, -1) == ["film:3"]
