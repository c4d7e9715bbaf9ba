"""When a pool's workflow is signalled."""

import asyncio
from itertools import pairwise

import pytest

from support.model import Model
from support.signals import UNAVAILABLE, Signalling
from support.virtual_time import seconds, sleep_until, virtual_time  # noqa: F401


@pytest.fixture
def operator():
    return Signalling()


def terminate_a_pod(model):
    model.set_pod(min(model.pods), deletion_timestamp=model.now)
    return model


def new_pools(n):
    return {f"new-{number}": Model() for number in range(n)}


async def test_a_settled_pool_is_planned_once_and_never_signalled(operator):
    await operator.start(crew=Model().settle())
    await sleep_until(600)
    assert (operator.plans, operator.workflows.calls) == ([(0, "crew")], [])


async def test_a_change_that_needs_work_is_signalled_at_once(operator):
    await operator.start(crew=(model := Model().settle()))
    await sleep_until(10)
    model.edit(replicas=3)
    operator.change()
    await sleep_until(11)
    assert operator.workflows.calls == [(10, "crew", model.plan().summary().summary)]


async def test_a_burst_of_changes_costs_one_signal_and_few_plans(operator):
    await operator.start(crew=(model := Model().settle()))
    await sleep_until(10)
    for replicas in range(2, 52):
        model.edit(replicas=replicas)
        operator.change()
        await asyncio.sleep(0.005)
    await sleep_until(11)
    assert operator.workflows.times() == [10]
    assert len(operator.plans) <= 5


async def test_a_change_after_the_workflow_has_finished_is_not_debounced(operator):
    await operator.start(crew=(model := Model().settle()))
    for moment, replicas in ((10, 3), (10.04, 4)):
        await sleep_until(moment)
        model.edit(replicas=replicas)
        operator.change()
        await sleep_until(moment + 0.02)
        model.settle()
        operator.observe()
    assert operator.workflows.times() == [10, 10.04]


@pytest.mark.parametrize(("registry", "planned_at"), [("", 1.1), ("temporal", 0.5)])
async def test_only_a_pool_that_awaits_its_first_record_debounces_for_long(
    operator, registry, planned_at
):
    (model := Model(registry=registry, replicas=0).settle()).edit(replicas=2)
    await operator.start(crew=model)
    await sleep_until(0.5)
    operator.change()
    await sleep_until(1.5)
    assert [at for at, _ in operator.plans if at >= 0.5] == [planned_at]


async def test_a_new_pools_workflow_is_started_and_is_signalled_if_it_does_nothing(operator):
    await operator.start(crew=(model := Model()))
    await sleep_until(3)
    signal = model.plan().summary().summary
    assert operator.workflows.calls == [(0, "crew", "start"), (2, "crew", signal)]


async def test_a_pool_whose_creation_began_before_this_process_is_signalled(operator):
    (model := Model()).run_next_batch()
    assert model.pool.finalizers and not model.pool.status.workflow_id
    await operator.start(crew=model)
    assert operator.workflows.calls == [(0, "crew", model.plan().summary().summary)]


async def test_a_pool_that_is_created_again_signals_the_workflow_that_still_runs(operator):
    await operator.start(crew=Model().settle())
    operator.observe()
    operator.models["crew"] = (model := Model())
    await sleep_until(10)
    operator.change()
    await sleep_until(11)
    assert operator.workflows.calls == [(10, "crew", model.plan().summary().summary)]


async def test_a_workflow_that_does_nothing_is_signalled_again_with_back_off(operator):
    await operator.start(crew=Model())
    await sleep_until(100)
    assert operator.workflows.times() == [0, 2, 6, 14, 30, 60, 90]


async def test_a_workflow_that_keeps_observing_is_not_signalled_again(operator):
    await operator.start(crew=Model())
    for second in range(1, 10):
        await sleep_until(second)
        operator.observe()
    assert operator.workflows.times() == [0]


async def test_signals_stop_once_the_work_is_done(operator):
    await operator.start(crew=(model := Model()))
    model.settle()
    operator.change()
    await sleep_until(100)
    assert operator.workflows.times() == [0]


async def test_a_deadline_is_signalled_when_it_is_set_and_again_when_it_passes(operator):
    model = Model(replicas=1, drain={"timeout": "1m"}).settle()
    model.set_busy(*model.pods)
    model.edit(replicas=0)
    await operator.start(crew=model.settle())
    operator.observe()
    await sleep_until(61)
    assert operator.workflows.times() == [0, 60]


async def test_a_deleted_pools_workflow_is_signalled_once_so_that_it_ends(operator):
    await operator.start(crew=(model := Model().settle()))
    model.delete_pool()
    model.settle()
    for second in (10, 20):
        await sleep_until(second)
        operator.change()
    await sleep_until(30)
    assert operator.workflows.times() == [10]
    assert not operator.deduplicator.workflows


async def test_a_terminating_pod_is_signalled_without_waiting_for_a_slow_plan(operator):
    await operator.start(crew=(model := Model(replicas=2).settle()))
    operator.plan_seconds = 30
    operator.change()
    await sleep_until(5)
    terminate_a_pod(model)
    operator.change(deletion=True)
    await sleep_until(6)
    assert operator.workflows.times() == [5]


async def test_planning_a_pool_that_keeps_changing_takes_a_third_of_the_time(operator):
    operator.plan_seconds = operator.cpu_seconds = 1
    await operator.start(crew=Model().settle())
    while seconds() < 10:
        operator.change()
        await asyncio.sleep(0.25)
    assert [at for at, _ in operator.plans] == [0, 3, 6, 9]


async def test_pending_deletions_get_a_deletion_workflow(operator):
    model = Model(registry="redis", replicas=1).settle()
    model.registry.reachable = False
    model.delete_pool()
    await operator.start(crew=model.settle().wait(minutes=1).settle())
    assert (0, "crew", "wake registry") in operator.workflows.calls


async def test_only_eight_pools_start_work_that_can_wait_but_a_drain_is_not_queued(operator):
    await operator.start(**new_pools(10), crew=terminate_a_pod(Model(replicas=2).settle()))
    await sleep_until(1)
    assert operator.workflows.pools() == {*new_pools(8), "crew"}


async def test_a_workflow_that_becomes_idle_gives_its_slot_to_the_next_pool(operator):
    await operator.start(**new_pools(10))
    await sleep_until(1)
    operator.models["new-0"].settle()
    operator.observe("new-0")
    await sleep_until(2)
    assert (operator.workflows.times("new-8"), operator.workflows.times("new-9")) == ([1], [])


async def test_a_failed_signal_is_retried_soon_and_one_failure_is_no_outage(operator):
    operator.workflows.error = UNAVAILABLE
    await operator.start(crew=Model())
    operator.workflows.error = None
    await sleep_until(2)
    assert (operator.workflows.times(), operator.drained) == ([0, 0.5], [])


async def test_the_fallback_takes_over_after_three_seconds_of_failed_signals(operator):
    operator.workflows.error = UNAVAILABLE
    await operator.start(crew=Model())
    await sleep_until(60)
    at, _, error = operator.drained[0]
    assert 3 <= at < 5 and error == "connection refused"
    assert round(max(b - a for a, b in pairwise(operator.workflows.times())), 1) == 4


async def test_a_signal_that_hangs_counts_as_failed(operator):
    operator.workflows.hangs = True
    await operator.start(crew=Model())
    await sleep_until(10)
    assert operator.drained[0][1:] == ("crew", "no answer")


async def test_in_an_outage_queued_pools_are_reported_as_stalled_and_stay_queued(operator):
    operator.workflows.error = UNAVAILABLE
    await operator.start(crew=terminate_a_pod(Model(replicas=2).settle()))
    await sleep_until(5)
    operator.models |= new_pools(10)
    operator.change("*")
    await sleep_until(20)
    assert operator.workflows.pools() == {*new_pools(8), "crew"}
    assert operator.stalled == {"new-8", "new-9"}

    operator.workflows.error = None
    await sleep_until(30)
    assert operator.workflows.pools() == {*new_pools(10), "crew"}


async def test_pools_that_were_queued_before_an_outage_are_reported_once_it_is_confirmed(operator):
    operator.workflows.error = UNAVAILABLE
    await operator.start(**new_pools(17))
    await sleep_until(2)
    assert not operator.stalled
    await sleep_until(4.5)
    assert "new-16" in operator.stalled - operator.workflows.pools()


async def test_in_an_outage_a_drain_does_not_wait_behind_the_signals_of_others(operator):
    operator.workflows.error = UNAVAILABLE
    await operator.start(other=Model(), crew=(model := Model(replicas=2).settle()))
    await sleep_until(5)
    while not operator.shared.signal_limit.locked():
        await operator.shared.signal_limit.acquire()
    terminate_a_pod(model)
    operator.change(deletion=True)
    await sleep_until(5.5)
    assert (5, "crew", "connection refused") in operator.drained
