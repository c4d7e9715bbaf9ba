"""Real workers that know nothing of Poolkeeper lose no job, and start none twice."""

import asyncio

import pytest

from poolkeeper.api import keys
from poolkeeper.api.kinds import EVENT, POD, WORKER_REGISTRY
from support.pools import names
from support.queues import systems
from support.queues.journal import Journal
from support.queues.pools import BROKER, pool_of, steady_flow, workers_shown
from support.queues.systems import CONCURRENCY, Broker
from support.waiting import eventually

SYSTEMS = {
    "celery-prefork-redis": lambda stack, _: systems.Celery(Broker.valkey(stack)),
    "celery-threads-redis": lambda stack, _: systems.Celery(Broker.valkey(stack), "threads"),
    "celery-prefork-rabbitmq": lambda stack, _: systems.Celery(Broker.rabbitmq(stack)),
    "celery-threads-rabbitmq": lambda stack, _: systems.Celery(Broker.rabbitmq(stack), "threads"),
    "sidekiq": lambda stack, _: systems.Sidekiq(Broker.valkey(stack)),
    "rq": lambda stack, _: systems.Rq(Broker.valkey(stack)),
    "probed": lambda stack, port: systems.Probed(Broker.valkey(stack), port),
}


@pytest.mark.timeout(600)
@pytest.mark.extended
@pytest.mark.parametrize("name", SYSTEMS)
async def test_every_job_finishes_once_through_all_that_removes_pods(harness, name, dead_port):
    system = await asyncio.to_thread(SYSTEMS[name], harness.stack, dead_port)
    journal = Journal(harness.folder)
    pool = await pool_of(harness, system, drain={"protectBusy": True})

    await scale_down_through_two_outages(harness, pool, system, journal)
    async with steady_flow(system, journal, outstanding=7):
        await pool.edit(replicas=3)
        await pool.ready()
        await eventually(lambda: len(set(journal.running().values())) > 1)
        await pool.edit(replicas=1)
        (old,) = await works_on(pool, journal, 1)

        await pool.edit(template=system.template("v2"))
        (new,) = await works_on(pool, journal, 1, without=old)

        await drain_the_node(harness, pool)
        await works_on(pool, journal, 1, without=new)
        # The registry and its Secret are deleted too, as `kubectl delete -f` would.
        if registry := await harness.get(WORKER_REGISTRY, BROKER):
            await harness.kubectl(
                "delete", f"workerregistry/{BROKER}", f"secret/{BROKER}", "--wait=false"
            )
        await pool.delete()
        await pool.deleted(timeout=90)

    await pool.count(POD, 0)
    journal.assert_each_ran_once()
    assert not (registry and await harness.get(WORKER_REGISTRY, BROKER))
    events = await harness.kube.items(EVENT, harness.namespace, fields="source=poolkeeper")
    assert "DrainTimedOut" not in {event["reason"] for event in events}

    # What still waits in the queue is all that has not run.
    await pool_of(harness, system, "successor", replicas=1)
    await journal.all_finished()
    journal.assert_each_ran_once()


async def scale_down_through_two_outages(harness, pool, system, journal):
    """No job waits in a worker meanwhile, since a broker's outage could itself lose that job."""
    for _ in range(CONCURRENCY):
        system.send(journal.new_job())
    await eventually(lambda: len(journal.running()) == CONCURRENCY)
    await pool.edit(replicas=0)
    (row,) = await workers_shown(pool, "Busy")

    await harness.operator.kill()
    await asyncio.to_thread(system.broker.service.kill)
    await harness.operator.start()
    if system.registry_type:
        await pool.condition("Degraded", reason="RegistryUnreachable")
    await asyncio.to_thread(system.broker.service.start)
    await pool.condition("Degraded", "False")
    await eventually(lambda: is_shown_busy(pool, row["pod"]), timeout=90)

    assert row["pod"] in names(await pool.pods())
    journal.finish(*journal.sent)
    await journal.all_finished()
    await pool.count(POD, 0)


async def is_shown_busy(pool, pod):
    return {"pod": pod, "state": "Busy"} in (await pool.status())["busy"]["workers"]


async def works_on(pool, journal, n, without=None):
    """Wait until the pool has only `n` pods, each running a job, and return their names."""

    async def check():
        found = names(await pool.owned(POD))
        assert len(found) == n and without not in found, (await pool.status())["conditions"]
        return found <= set(journal.running().values()) and found

    return await eventually(check, timeout=90)


async def drain_the_node(harness, pool):
    async def protected():
        return [pod for pod in await pool.pods() if keys.BUSY in pod["metadata"]["labels"]]

    (pod,) = await eventually(protected)
    await pool.edit(rollout={"maxUnavailable": 1})  # There is no other node for a replacement.
    async with harness.uncordoning(node := pod["spec"]["nodeName"]):
        await harness.kubectl("drain", node, f"--pod-selector={keys.selector(pool.ref.labels())}")
