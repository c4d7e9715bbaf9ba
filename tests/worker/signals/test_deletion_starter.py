"""When a RemoteDeletionWorkflow is started and woken."""

import asyncio

import pytest

from poolkeeper.worker.signals.deletion_starter import DeletionStarter
from support.model import REF
from support.signals import UNAVAILABLE, Workflows
from support.virtual_time import seconds, sleep_until, virtual_time  # noqa: F401


@pytest.fixture
def workflows():
    return Workflows()


@pytest.fixture
def starter(workflows):
    return DeletionStarter(workflows, REF)


def calls(workflows):
    return [(at, what) for at, _, what in workflows.calls]


async def test_each_lane_gets_one_workflow_however_often_the_pool_is_planned(starter, workflows):
    for _ in range(3):
        await starter.sync({"registry": "a", "cluster/far": "b"})
    assert calls(workflows) == [(0, "wake registry"), (0, "wake cluster/far")]


async def test_a_lost_run_is_restarted_with_back_off_and_without_a_signal(starter, workflows):
    while seconds() < 1000:
        await starter.sync({"registry": "a"})
        await asyncio.sleep(starter.seconds_left())
    restarts = 2, 6, 14, 30, 62, 126, 254, 510, 810
    assert calls(workflows)[1:] == [(at, "start registry") for at in restarts]


async def test_changed_steps_wake_the_workflow_at_once_and_reset_the_back_off(starter, workflows):
    for moment, fingerprint in ((0, "a"), (3, "a"), (4, "b")):
        await sleep_until(moment)
        await starter.sync({"registry": fingerprint})
    assert calls(workflows)[-1] == (4, "wake registry")
    assert round(starter.seconds_left()) == 2


async def test_a_failed_start_is_retried_after_a_pause_with_its_signal(starter, workflows):
    workflows.error = UNAVAILABLE
    for moment in (0, 1, 3):
        await sleep_until(moment)
        await starter.sync({"registry": "a"})
    assert calls(workflows) == [(0, "wake registry"), (3, "wake registry")]


@pytest.mark.parametrize("error", [None, UNAVAILABLE])
async def test_a_workflow_is_told_once_that_nothing_is_pending(starter, workflows, error):
    await starter.sync({"registry": "a"})
    workflows.error = error
    await starter.sync({})
    await starter.sync({})
    assert calls(workflows)[1:] == [(0, "finish registry")]
    assert starter.seconds_left() is None
