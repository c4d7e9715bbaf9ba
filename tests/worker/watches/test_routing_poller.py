"""How often a pool's router is read."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from poolkeeper.activities.cache.routing import RoutingCache, RoutingRequest
from poolkeeper.activities.cache.store import Listeners
from poolkeeper.activities.errors import ExternalError
from poolkeeper.plan.result import Plan
from poolkeeper.worker.watches.routing_poller import RoutingPoller
from support.model import START, Model
from support.virtual_time import seconds, sleep_until, virtual_time  # noqa: F401


class RoutedPool:
    """An in-memory pool with a poller. It also serves as the pool's router."""

    def __init__(self):
        self.model, self.reads, self.error, self.calls = (
            Model(registry="temporal").settle(),
            [],
            None,
            1,
        )
        self.routing, self.delay = RoutingCache(Listeners()), 0
        cache = SimpleNamespace(routing=self.routing, cached=lambda _: self.model.view())
        self._poller = RoutingPoller(cache, tasks=asyncio)

    def plan(self, poll_seconds=0):
        every = timedelta(seconds=poll_seconds) or None
        self._poller.note_plan(self.model.view(), Plan(START, poll_every=every))

    async def read(self, query):
        self.reads.append(seconds())
        if self.delay:
            await asyncio.sleep(self.delay)
        if self.error:
            raise self.error
        return replace(self.model.registry.state, reads=self.calls)


@pytest.fixture
def pool(monkeypatch):
    pool = RoutedPool()
    monkeypatch.setattr(RoutingRequest, "router", lambda _: pool)
    return pool


@pytest.mark.parametrize(("calls", "reads"), [(1, [0, 61, 122, 183]), (3, [0, 183])])
async def test_a_settled_pool_costs_less_than_one_call_a_minute(pool, calls, reads):
    pool.calls = calls
    for moment in range(0, 201, 20):
        await sleep_until(moment)
        pool.plan()
    assert pool.reads == reads


async def test_the_router_is_read_as_often_as_the_plan_asks(pool):
    pool.plan()
    await sleep_until(10)
    pool.plan(poll_seconds=2)
    await sleep_until(15)
    pool.plan()
    await sleep_until(60)
    assert pool.reads == [0, 10, 12, 14]


async def test_a_changed_query_is_read_at_once(pool):
    pool.plan()
    await sleep_until(10)
    pool.model.deploy("v2").settle()
    pool.plan()
    await sleep_until(20)
    assert pool.reads == [0, 10]


async def test_a_read_by_an_activity_postpones_the_next_poll(pool):
    pool.plan()
    await sleep_until(30)
    await pool.routing.live(pool.model.view())
    await sleep_until(100)
    assert pool.reads == [0, 30, 91]


async def test_failed_reads_back_off(pool):
    pool.error = ExternalError("RegistryUnreachable", "no answer")
    pool.plan()
    await sleep_until(50)
    assert pool.reads == [0, 0.5, 1.5, 3.5, 7.5, 15.5, 30.5, 45.5]


async def test_an_unexpected_exception_drops_the_cached_state_until_a_read_succeeds(pool):
    pool.plan(poll_seconds=10)
    await sleep_until(5)
    pool.error = KeyError()
    await sleep_until(10.5)
    assert not pool.routing.responses
    pool.error = None
    await sleep_until(12)
    assert pool.routing.responses


async def test_polling_ends_when_the_pool_is_no_longer_routed(pool):
    pool.plan(poll_seconds=2)
    await sleep_until(1)
    pool.model = Model()
    pool.plan(poll_seconds=2)
    await sleep_until(100)
    assert pool.reads == [0] and not pool.routing.responses


async def test_callers_that_come_during_a_read_share_the_next_one(pool):
    pool.delay = 1
    first = asyncio.create_task(pool.routing.live(pool.model.view()))
    await sleep_until(0.5)
    await asyncio.gather(first, *(pool.routing.live(pool.model.view()) for _ in range(3)))
    assert pool.reads == [0, 1]


async def test_a_slow_read_is_given_up_only_when_its_query_changes(pool):
    pool.delay = 1
    pool.plan()
    await sleep_until(0.25)
    pool.plan()
    await sleep_until(0.5)
    pool.model.deploy("v2").settle()
    pool.plan()
    await sleep_until(1.25)
    assert not pool.routing.responses
    await sleep_until(10)
    assert pool.reads == [0, 0.5]
    assert pool.routing.cached(pool.model.view()).current == "v2"


async def test_a_caller_does_not_wait_for_the_read_of_an_earlier_query(pool):
    pool.delay = 1
    first = asyncio.create_task(pool.routing.live(pool.model.view()))
    await sleep_until(0.5)
    await asyncio.gather(first, pool.routing.live(pool.model.deploy("v2").settle().view()))
    assert pool.reads == [0, 0.5]
