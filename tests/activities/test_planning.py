"""When a plan is reused, and in which thread it is computed."""

import threading
from dataclasses import replace
from datetime import timedelta

import pytest

from poolkeeper.activities import planning
from poolkeeper.plan.result import Plan
from support.model.pool import Model


@pytest.fixture
def view(monkeypatch):
    monkeypatch.setattr(planning, "_GOOD_FOR", timedelta(hours=1))
    return Model(replicas=2).settle().view()


async def test_a_plan_is_reused_only_for_an_equal_view_and_never_to_confirm(view):
    planner = planning.Planning()
    first = await planner.recent(view)
    assert await planner.recent(replace(view)) is first
    assert await planner.fresh(view) is not first
    assert (await planner.recent(replace(view, records={}))).steps != first.steps


async def test_a_plan_is_not_reused_past_its_deadline(view, monkeypatch):
    monkeypatch.setattr(planning, "plan", lambda _, now: Plan(now, wake_at=now))
    planner = planning.Planning()
    first = await planner.recent(view)
    assert await planner.recent(view) is not first


@pytest.mark.parametrize(("large_from", "on_the_loop"), [(3, True), (2, False)])
async def test_a_large_pool_is_planned_off_the_loop(view, monkeypatch, large_from, on_the_loop):
    threads = []
    monkeypatch.setattr(planning, "_LARGE", large_from)
    monkeypatch.setattr(
        planning, "plan", lambda _, now: threads.append(threading.current_thread()) or Plan(now)
    )
    await planning.Planning().fresh(view)
    assert (threads == [threading.current_thread()]) is on_the_loop
