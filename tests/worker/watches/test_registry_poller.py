"""How often an external registry is read."""

import asyncio
from types import SimpleNamespace

import pytest

from poolkeeper.activities.cache.registry import RegistryCache
from poolkeeper.activities.cache.store import Listeners
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.drivers import Access
from poolkeeper.plan.result import Deletion, Plan
from poolkeeper.worker.watches.registry_poller import RegistryPoller
from support.model import REF, START, Model
from support.virtual_time import seconds, sleep_until, virtual_time  # noqa: F401

SETTLED, WAITING = (
    Plan(START),
    Plan(START, deletions=[Deletion("Workers", "jobs", "a record", "no answer")]),
)


class System:
    """A registry with no records, which is also a demand source."""

    poll_seconds = 1, 30

    def __init__(self):
        self.reads, self.error, self.read_seconds = [], None, 0
        self.closed = self.follows_demand = False

    async def list_records(self, pool=None):
        self.reads.append(seconds())
        await asyncio.sleep(self.read_seconds)
        if self.error:
            raise self.error
        return {}

    async def close(self):
        self.closed = True

    async def follow_demand(self):
        self.follows_demand = True
        try:
            await asyncio.Event().wait()
        finally:
            self.follows_demand = False


@pytest.fixture
def system():
    return System()


@pytest.fixture
def cache(system):
    listeners, access = Listeners(), Access(REF.installation, REF.namespace, "redis", None, {})
    registry = RegistryCache(access, system, listeners)
    caches = SimpleNamespace(current={(REF.namespace, "redis"): registry})
    return SimpleNamespace(listeners=listeners, registry_caches=caches)


def start(cache):
    return RegistryPoller(cache, tasks=asyncio)


async def test_a_registry_is_read_often_only_while_a_pool_waits_for_it(cache, system):
    poller, view = start(cache), Model(registry="redis").view()
    await sleep_until(40)
    poller.note_plan(view, WAITING)
    await sleep_until(42.5)
    poller.note_plan(view, SETTLED)
    await sleep_until(80)
    assert system.reads == [0, 30, 40, 41, 42, 72]


async def test_a_pool_that_uses_another_registry_causes_no_reads(cache, system):
    start(cache).note_plan(Model().view(), WAITING)
    await sleep_until(10)
    assert system.reads == [0]


async def test_a_deleted_pool_waits_for_every_registry_in_its_namespace(cache, system):
    start(cache).note_plan(Model().view(pool=None), WAITING)
    await sleep_until(2.5)
    assert system.reads == [0, 1, 2]


async def test_reading_a_large_registry_takes_a_fifth_of_the_time(cache, system):
    system.read_seconds = 2
    start(cache).note_plan(Model(registry="redis").view(), WAITING)
    await sleep_until(25)
    assert system.reads == [0, 10, 20]


async def test_failed_reads_back_off_until_one_succeeds(cache, system):
    system.error = ExternalError("RegistryUnreachable", "no answer")
    start(cache)
    await sleep_until(15)
    system.error = None
    await sleep_until(50)
    assert system.reads == [0, 0.25, 0.75, 1.75, 3.75, 7.75, 12.75, 17.75, 47.75]


async def test_an_unexpected_exception_does_not_end_the_polling(cache, system, caplog):
    system.error = KeyError()
    start(cache)
    await sleep_until(35)
    assert system.reads == [0, 30] and "WorkerRegistry team/redis" in caplog.text


async def test_a_deleted_registry_is_closed_and_no_longer_read(cache, system):
    start(cache)
    await sleep_until(1)
    cache.registry_caches.current.clear()
    cache.listeners.registry_caches_changed()
    await sleep_until(100)
    assert system.closed and system.reads == [0]


async def test_demand_is_followed_only_while_a_pool_autoscales(cache, system):
    poller, followed = start(cache), []
    autoscaled = {"lifecycle": "OneShot", "runner": {"labels": ["a"]}, "autoscale": {"max": 3}}
    for spec in ({}, autoscaled, {}):
        poller.note_plan(Model(registry="redis", **spec).view(), SETTLED)
        await asyncio.sleep(1)
        followed.append(system.follows_demand)
    assert followed == [False, True, False]
