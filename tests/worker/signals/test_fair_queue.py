"""Which pools may start work that is not urgent."""

from functools import partial

import pytest

from poolkeeper.api.names import PoolRef
from poolkeeper.worker.signals import fair_queue
from support.virtual_time import seconds, sleep_until, virtual_time  # noqa: F401


class Pools:
    """Pools with one-letter names. Those in upper case are in a second namespace."""

    def __init__(self):
        self.paused, self.woken = False, {}
        self.queue = fair_queue.FairQueue(lambda: self.paused)

    def request(self, names):
        return [self.queue.request(ref(name), partial(self._wake, name)) for name in names]

    def _wake(self, name):
        self.woken.setdefault(name, seconds())


def ref(name):
    return PoolRef("test", "upper" if name.isupper() else "lower", name)


@pytest.fixture
def pools(monkeypatch):
    monkeypatch.setattr(fair_queue, "_SLOTS", 1)
    return Pools()


async def test_pools_are_admitted_in_order_as_others_leave(pools):
    assert pools.request("abcdb") == [True, False, False, False, False]
    pools.queue.leave(ref("c"))
    pools.queue.leave(ref("a"))
    assert pools.request("a") == [False]
    pools.queue.free_slot(ref("b"))
    assert pools.request("bda") == [True, True, False]
    assert [*pools.woken] == [*"abd"] and pools.queue.has_waiting()


async def test_a_slow_pool_loses_its_slot_but_stays_admitted(pools):
    pools.request("ab")
    await sleep_until(4)
    assert pools.woken == {"a": 0, "b": 3} and pools.request("ab") == [True, True]


async def test_slots_lengthen_while_pools_are_overdue(pools):
    pools.request("abcde")
    await sleep_until(40)
    assert [*pools.woken.values()] == [0, 3, 9, 18, 30]


async def test_a_slot_is_at_most_seven_times_as_long(pools, monkeypatch):
    monkeypatch.setattr(fair_queue, "_OVERDUE_SECONDS", 3600)
    pools.request("abcdefghij")
    await sleep_until(200)
    assert [*pools.woken.values()][-4:] == [63, 84, 105, 126]


async def test_a_pool_stops_being_overdue_when_it_leaves_or_after_a_minute(pools):
    pools.request("ab")
    await sleep_until(10)
    pools.queue.leave(ref("b"))
    await sleep_until(64)
    pools.request("cd")
    await sleep_until(70)
    assert pools.woken["d"] == 67


async def test_a_long_queue_in_one_namespace_does_not_delay_another(pools):
    pools.request("abcdeXY")
    while pools.queue.has_waiting():
        pools.queue.leave(ref([*pools.woken][-1]))
    assert [*pools.woken] == [*"abXcYde"]


async def test_waking_all_pools_admits_none(pools):
    pools.request("abX")
    pools.queue.wake_all()
    assert [*pools.woken] == [*"abX"] and pools.queue.admitted == {ref("a")}


async def test_no_slot_expires_while_the_queue_is_paused(pools):
    pools.paused = True
    pools.request("ab")
    await sleep_until(100)
    pools.paused = False
    await sleep_until(110)
    assert pools.woken["b"] == 102
