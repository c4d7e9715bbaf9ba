"""Queues that real client libraries have filled are counted, and stay as they were."""

import time
from datetime import timedelta

import pytest
import rq

from poolkeeper.plan.autoscale.demand import Backlog, Queue
from support.backends import fails, queue_source
from support.queues.systems import Broker, Celery, Sidekiq

SECRET = {"password": "canary-password"}
JOB = ["folder", "canary-job", None]


@pytest.fixture
def broker(valkey):
    broker = Broker(valkey.url, SECRET, valkey)
    broker.redis().flushall()
    return broker


async def read(broker, system, *names, **settings):
    def contents():
        return {key: server.dump(key) for key in server.scan_iter()}

    server = broker.redis()
    before = contents()
    async with queue_source({system: {"url": broker.url, **settings}}, SECRET) as source:
        found = await source.read_queues([Queue(name) for name in names])
    assert contents() == before
    return [found[Queue(name)] for name in names]


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, {}),
        ({"global_keyprefix": "shop:"}, {"keyPrefix": "shop:"}),
        ({"sep": ":", "priority_steps": list(range(10))}, {"separator": ":"}),
    ],
)
async def test_celery_tasks_of_every_priority_are_counted(broker, options, settings):
    system = Celery(broker)
    system.transport_options = options
    for priority in (None, 1, 5, 9):
        system.send(JOB, queue="é jobs", priority=priority)
    found = await read(broker, "celery", "é jobs", "other", **settings)
    assert found == [Backlog(4, exists=True), Backlog()]


@pytest.mark.parametrize(("age", "is_due"), [(3500, False), (3700, True)])
async def test_a_task_that_a_killed_worker_had_fetched_needs_a_worker(broker, age, is_due):
    broker.redis().zadd("unacked_index", {"tag": time.time() - age})
    assert await read(broker, "celery", "a") == [Backlog(has_due_jobs=is_due)]


async def test_sidekiq_jobs_are_counted_and_due_ones_need_a_process(broker):
    Sidekiq(broker).send(JOB)
    server = broker.redis()
    server.sadd("queues", "emptied")
    server.zadd("schedule", {"later": time.time() + 3600})
    expected = [Backlog(1, exists=True), Backlog(exists=True), Backlog()]
    assert await read(broker, "sidekiq", "default", "emptied", "other") == expected

    for age, is_listed, is_due in ((1, False, True), (1, True, False), (61, True, True)):
        server.zadd("retry", {"due": time.time() - age})
        (server.sadd if is_listed else server.srem)("processes", "host:1:a")
        assert await read(broker, "sidekiq", "other") == [Backlog(has_due_jobs=is_due)]


async def test_rq_jobs_are_counted_and_due_ones_need_a_worker(broker):
    now, later, due = (rq.Queue(name, connection=broker.redis()) for name in "abc")
    now.enqueue("jobs.work", *JOB)
    later.enqueue_in(timedelta(hours=1), "jobs.work", *JOB)
    due.enqueue_in(timedelta(hours=-1), "jobs.work", *JOB)
    assert await read(broker, "rq", *"abcd") == [
        Backlog(1, exists=True),
        Backlog(exists=True),
        Backlog(has_due_jobs=True, exists=True),
        Backlog(),
    ]


async def test_lists_and_streams_are_counted(broker):
    server = broker.redis()
    server.rpush("list", 1, 2)
    ids = [server.xadd("stream", {"n": n}) for n in range(5)]
    assert await read(broker, "redis", "list", "stream", "stream@fast", "none") == [
        Backlog(2, exists=True),
        Backlog(5, exists=True),
        Backlog(5),
        Backlog(),
    ]
    for group, count in (("fast", 4), ("slow", 1)):
        server.xgroup_create("stream", group, id=0)
        server.xreadgroup(group, "worker", {"stream": ">"}, count=count)
    server.xack("stream", "fast", *ids[:2])
    expected = [Backlog(4, 1, exists=True), Backlog(1, 2, exists=True)]
    assert await read(broker, "redis", "stream", "stream@fast") == expected

    server.xdel("stream", ids[2])
    assert [group["lag"] for group in server.xinfo_groups("stream")][1] is None
    assert await read(broker, "redis", "stream@slow") == [Backlog(3, 1, exists=True)]


@pytest.mark.parametrize(
    ("system", "key"),
    [("celery", "a"), ("sidekiq", "queue:a"), ("rq", "rq:queue:a"), ("redis", "a")],
)
async def test_a_key_of_another_type_fails_only_its_own_queue(broker, system, key):
    broker.redis().set(key, "canary")
    error, other = await read(broker, system, "a", "b")
    assert "is not a list" in str(error) and other == Backlog()


@pytest.mark.parametrize("system", ["celery", "sidekiq", "rq", "redis"])
async def test_a_wrong_password_is_not_an_empty_queue(broker, system):
    async with queue_source({system: {"url": broker.url}}, {"password": "canary-wrong"}) as source:
        await fails(source.read_queues([Queue("a")]), "CredentialsRefused")
