"""How long until an unchanged plan is signalled again."""

import math
from datetime import timedelta

from poolkeeper.plan.payloads import Batch, PlanSummary
from poolkeeper.worker.signals.requeue import Requeue
from support.model import START
from support.virtual_time import sleep_until, virtual_time  # noqa: F401

WORK = PlanSummary([Batch("registry", "drain_workers", "", "a")])


def backed_off():
    requeue = Requeue()
    for _ in range(10):
        requeue.note_signal(is_new=False, error=None)
    assert round(requeue.seconds_left(WORK)) == 30
    return requeue


async def test_a_plan_without_work_is_never_requeued():
    requeue = Requeue()
    await sleep_until(100)
    assert requeue.is_due(WORK) and not requeue.is_due(PlanSummary())
    assert requeue.seconds_left(PlanSummary()) is None


async def test_a_changed_plan_resets_the_back_off():
    requeue = backed_off()
    requeue.note_plan(changed=True, observed_at=-math.inf)
    assert round(requeue.seconds_left(WORK)) == 2


async def test_a_signal_with_new_work_resets_the_back_off():
    requeue = backed_off()
    requeue.note_signal(is_new=True, error=None)
    assert round(requeue.seconds_left(WORK)) == 2


async def test_an_observation_postpones_the_requeue():
    requeue = Requeue()
    await sleep_until(5)
    requeue.note_plan(changed=False, observed_at=4)
    assert not requeue.is_due(WORK) and round(requeue.seconds_left(WORK)) == 1


async def test_a_deadline_before_the_requeue_ends_the_wait():
    summary = PlanSummary(WORK.batches, wake_at=START + timedelta(seconds=7))
    assert round(backed_off().seconds_left(summary)) == 7
