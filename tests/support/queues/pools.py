"""A pool of a system's workers, and a steady flow of jobs for it."""

import asyncio
from contextlib import asynccontextmanager

from poolkeeper.api.kinds import SECRET, WORKER_REGISTRY
from support.waiting import eventually

BROKER = "broker"


async def pool_of(harness, system, name="crew", **spec):
    if system.registry_type:
        spec["registryRef"] = {"name": BROKER}
        if await harness.get(WORKER_REGISTRY, BROKER) is None:
            await harness.create(SECRET, BROKER, stringData=system.broker.secret)
            settings = {"url": system.broker.url, "secretRef": {"name": BROKER}}
            await harness.create(WORKER_REGISTRY, BROKER, spec={system.registry_type: settings})
    drain = system.drain | spec.pop("drain", {})
    return await harness.pool(name, **{"template": system.template(), "drain": drain} | spec)


@asynccontextmanager
async def steady_flow(system, journal, *, outstanding, seconds=3):
    async def send():
        while True:
            if len(journal.unfinished()) < outstanding:
                # Not in a thread, so that no job is on its way when the flow ends.
                system.send(journal.new_job(seconds))
            await asyncio.sleep(0.1)

    async with asyncio.TaskGroup() as tasks:
        sending = tasks.create_task(send())
        yield
        sending.cancel()


async def workers_shown(pool, *states):
    """Wait until the status lists workers in exactly these states, and return the rows."""

    async def check():
        rows = (await pool.status()).get("busy", {}).get("workers", [])
        assert [row["state"] for row in rows] == list(states), await pool.status()
        return [rows]

    return (await eventually(check))[0]
