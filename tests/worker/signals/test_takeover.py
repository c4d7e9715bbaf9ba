"""When a replica leaves a pool's signals to another, and when it takes them over."""

from dataclasses import replace

import pytest

from poolkeeper.api.shard import Shard
from support.model import REF, Model
from support.signals import UNAVAILABLE, Signalling
from support.virtual_time import sleep_until, virtual_time  # noqa: F401


@pytest.fixture
async def operator(virtual_time):  # noqa: F811
    """A replica whose first signal has made another replica do the work."""
    operator = Signalling()
    await operator.start(crew=(model := Model(replicas=12)))
    model.settle()
    operator.change()
    await sleep_until(10)
    assert operator.workflows.times() == [0]
    operator.workflows.calls.clear()
    return operator


def terminate_a_pod(operator):
    model = operator.models["crew"]
    name = min(name for name, pod in model.pods.items() if not pod.deletion_timestamp)
    model.set_pod(name, deletion_timestamp=model.now)
    operator.change(deletion=True)


async def test_work_that_another_replica_does_costs_no_signal(operator):
    for second in range(10, 20):
        operator.models["crew"].edit(replicas=second + 3)
        operator.change()
        await sleep_until(second + 0.5)
        operator.models["crew"].settle()
        operator.change()
        await sleep_until(second + 1)
    await sleep_until(100)
    assert operator.workflows.times() == []


async def test_a_drain_that_stays_undone_is_signalled_after_two_seconds(operator):
    terminate_a_pod(operator)
    await sleep_until(13)
    assert operator.workflows.times() == [12]


async def test_more_drains_do_not_postpone_the_takeover(operator):
    for step in range(1, 7):
        terminate_a_pod(operator)
        await sleep_until(10 + step * 0.45)
    assert operator.workflows.times() == [12]


async def test_other_work_is_signalled_after_five_seconds_and_takes_no_slot_before(operator):
    operator.models["crew"].edit(replicas=13)
    operator.change()
    await sleep_until(14)
    assert not operator.shared.queue.admitted
    await sleep_until(30)
    assert operator.workflows.times()[0] == 15
    assert operator.shared.sent.repeated.is_set()


@pytest.mark.parametrize(("is_urgent", "signalled_at"), [(False, 24), (True, 12)])
async def test_status_writes_postpone_the_takeover_of_all_but_urgent_work(
    operator, is_urgent, signalled_at
):
    model = operator.models["crew"]
    model.edit(replicas=13)
    for second in range(10, 20):
        await sleep_until(second)
        status = model.pool.status.model_copy(update={"replicas": 100 + second})
        model.pool = replace(model.pool, status=status)
        if is_urgent:
            terminate_a_pod(operator)
        operator.change()
    await sleep_until(30)
    assert operator.workflows.times()[0] == signalled_at


async def test_a_replica_that_has_observed_the_workflow_signals_at_once(operator):
    operator.observe()
    terminate_a_pod(operator)
    await sleep_until(11)
    assert operator.workflows.times() == [10]


async def test_the_outage_fallback_drains_two_seconds_later(operator):
    operator.workflows.error = UNAVAILABLE
    terminate_a_pod(operator)
    await sleep_until(20)
    assert 13 + 2 <= operator.drained[0][0] < 15 + 2


async def test_a_pool_of_another_shard_is_never_planned():
    operator = Signalling()
    (operator.shard,) = (s for s in Shard(1, 2).with_siblings() if not s.owns(REF.namespace))
    await operator.start(crew=Model())
    operator.change()
    await sleep_until(10)
    assert (operator.plans, operator.workflows.calls) == ([], [])
