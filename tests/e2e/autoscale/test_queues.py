"""Real workers go from zero to their demand and back."""

import asyncio
import json

import pytest

from poolkeeper.api.kinds import EVENT, POD, SECRET, WORKER_REGISTRY
from poolkeeper.plan.autoscale.demand import Backlog, Queue
from support.backends import queue_source
from support.queues import systems
from support.queues.journal import Journal
from support.queues.pools import BROKER, pool_of
from support.queues.systems import CONCURRENCY, Broker
from support.telemetry import metric, overview
from support.waiting import eventually

SYSTEMS = {
    "celery-redis": lambda stack: systems.Celery(Broker.valkey(stack), "threads"),
    "celery-rabbitmq": lambda stack: systems.Celery(Broker.rabbitmq(stack), "threads"),
    "sidekiq": lambda stack: systems.Sidekiq(Broker.valkey(stack)),
    "rq": lambda stack: systems.Rq(Broker.valkey(stack)),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.extended] * (n != "rq")) for n in SYSTEMS]
)
async def test_a_pool_goes_from_zero_to_its_demand_and_back_and_loses_no_job(harness, name):
    system, journal = await asyncio.to_thread(SYSTEMS[name], harness.stack), Journal(harness.folder)
    system.prefetch = 1
    policy = {"queues": system.queues, "jobsPerWorker": CONCURRENCY, "max": 2}
    pool = await pool_of(harness, system, replicas=0, autoscale=policy | {"scaleDownAfter": "3s"})
    await pool.condition("Progressing", "False", saying=["has never had the queue"])
    assert harness.pod_history.states == {}

    for _ in range(3):
        system.send(journal.new_job())
    await eventually(lambda: len(harness.pod_history.states) == 2)
    await eventually(lambda: len(journal.running()) >= CONCURRENCY)
    journal.finish(*journal.sent)
    await journal.all_finished()
    await eventually(lambda: not harness.pod_history.current, 90)

    system.send(journal.new_job(0.1))
    await journal.all_finished()
    journal.assert_each_ran_once()


@pytest.mark.extended
async def test_a_celery_worker_stays_for_a_task_that_is_due_later(harness):
    system = systems.Celery(Broker.valkey(harness.stack), "threads")
    policy = {"queues": system.queues, "scaleDownAfter": "2s"}
    pool = await pool_of(harness, system, replicas=0, autoscale=policy)
    system.send((journal := Journal(harness.folder)).new_job(0.1), countdown=25)
    await journal.all_finished()
    assert len(harness.pod_history.states) == 1
    await pool.count(POD, 0)


@pytest.mark.extended
async def test_reading_rabbitmq_declares_and_consumes_nothing(stack):
    system = systems.Celery(await asyncio.to_thread(Broker.rabbitmq, stack))
    missing, filled = map(Queue, system.queues)
    system.send(["folder", "job", None], queue=filled.name)
    async with queue_source({"celery": {"url": system.broker.url}}, system.broker.secret) as source:

        async def check():
            found = await source.read_queues([missing, filled])
            return found == {missing: Backlog(), filled: Backlog(1, exists=True)}

        await eventually(check)
        assert await check()


async def test_a_size_is_explained_costs_nothing_to_keep_and_outlasts_a_failing_source(harness):
    broker = Broker.valkey(harness.stack)
    await harness.create(SECRET, BROKER, stringData=broker.secret)
    settings = {"url": broker.url, "secretRef": {"name": BROKER}}
    await harness.create(WORKER_REGISTRY, BROKER, spec={"redis": settings})
    policy = {"queues": ["jobs"], "jobsPerWorker": 4, "scaleDownAfter": "1h"}
    spec = {"registryRef": {"name": BROKER}, "replicas": 0, "autoscale": policy}
    pool, server = await harness.settled_pool(**spec), broker.redis()

    server.rpush("jobs", *["canary"] * 11)
    await pool.count(POD, 3)
    await pool.settled()
    reason = "3 workers: 11 waiting + 0 running, 4 each"
    here = f"--namespace={harness.namespace}"
    events = await harness.kube.items(EVENT, harness.namespace, fields="reason=Autoscaled")
    shown = await harness.poolkeeper("status", "crew", here), await overview(pool.workflow)
    assert all(reason in text for text in (*shown, json.dumps(events)))
    header, row = (await harness.kubectl("get", "workerpools")).splitlines()
    assert (header.split()[1], row.split()[1]) == ("DESIRED", "3")
    assert await metric(harness.operator, "workers_desired") == 3

    async def shows(waiting):
        return await metric(harness.operator, "jobs", state="waiting") == waiting

    before = len(harness.proxy.writes()), await pool.history_length()
    for waiting in (2, 12, 0, 9):
        server.pipeline().delete("jobs").rpush("jobs", *range(12)).lpop(
            "jobs", 12 - waiting
        ).execute()
        await eventually(lambda: shows(waiting))  # noqa: B023
    assert (len(harness.proxy.writes()), await pool.history_length()) == before

    other = await harness.pool("other", **spec | {"autoscale": policy | {"max": 0}})
    await other.condition("Degraded", reason="CannotGrow")
    await pool.condition("Progressing", "False", saying=["pool other also scales by 'jobs'"])

    server.set("jobs", "canary")
    await pool.condition("Degraded", saying=["keeps its size", "queue 'jobs'", "not a list"])
    await pool.edit(autoscale=policy | {"scaleDownAfter": "0s"})
    await pool.condition("Degraded")
    assert len(await pool.pods()) == 3
    server.delete("jobs")
    await pool.count(POD, 0)
