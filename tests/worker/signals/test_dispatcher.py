"""Which pools an event causes to be planned."""

import asyncio
from dataclasses import replace

import pytest

from support.model import REF, Model
from support.signals import Signalling
from support.virtual_time import sleep_until, virtual_time  # noqa: F401


@pytest.fixture
async def operator():
    operator, settled = Signalling(), Model().settle()
    await operator.start(resync=100, a=settled, b=settled)
    operator.plans.clear()
    await sleep_until(10)
    return operator


async def planned(operator):
    await asyncio.sleep(1)
    return [name for _, name in operator.plans]


async def test_changes_to_one_pool_plan_only_that_pool_and_only_once(operator):
    operator.change("b")
    operator.change("b")
    assert await planned(operator) == ["b"]


async def test_a_change_to_a_shared_object_plans_every_pool_in_the_namespace(operator):
    operator.change("*")
    assert await planned(operator) == ["a", "b"]


async def test_a_change_of_finalizers_plans_only_the_pools_that_own_them(operator):
    operator.finalizer_owners = lambda _, finalizers: [replace(REF, name=n) for n in finalizers]
    operator.listeners.finalizers_changed(REF.namespace, {"a"})
    assert await planned(operator) == ["a"]


async def test_every_pool_is_planned_on_request_and_after_each_resync_interval(operator):
    operator.listeners.all_changed()
    await sleep_until(250)
    assert operator.plans == [(at, name) for at in (10, 110, 210) for name in "ab"]


async def test_a_pool_that_raises_stops_no_other_and_is_planned_at_its_next_change(
    operator, caplog
):
    operator.models["a"] = None
    operator.change("*")
    assert await planned(operator) == ["b"]
    assert "cannot plan" in caplog.text

    operator.models["a"] = operator.models["b"]
    operator.change("a")
    assert await planned(operator) == ["b", "a"]
