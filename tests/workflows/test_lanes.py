from dataclasses import replace
from datetime import timedelta

from poolkeeper.plan.payloads import Batch
from poolkeeper.workflows.lanes import Lanes
from support.model import START

DRAIN = Batch("registry", "drain_workers", "", "a")
DEREGISTER = Batch("registry", "deregister_workers", "", "b")
APPLY = Batch("cluster/local", "apply_resources", "", "c")
STATUS = Batch("status", "write_status", "", "d")


def test_lanes_run_side_by_side_and_each_one_batch_at_a_time():
    lanes = Lanes()
    assert lanes.admit([DRAIN, APPLY, DEREGISTER], START) == [DRAIN, APPLY]
    assert lanes.admit([DRAIN, APPLY, DEREGISTER], START) == []


def test_a_batch_that_had_no_effect_backs_off_while_others_run():
    lanes, now, delays = Lanes(), START, []
    for _ in range(12):
        assert lanes.admit([DRAIN], now) == [DRAIN]
        lanes.finish(DRAIN, now)
        assert lanes.admit([DRAIN], now) == []
        retry_at, _ = lanes.next_retry()
        delays.append((retry_at - now).total_seconds())
        now = retry_at
    assert delays == [0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30]
    assert lanes.admit([DRAIN, DEREGISTER], START) == [DEREGISTER]


def test_new_work_does_not_wait_for_the_back_off_of_old_work():
    lanes = Lanes()
    lanes.admit([DRAIN], START)
    lanes.finish(DRAIN, START)
    other = Batch("registry", "drain_workers", "", "other")
    assert lanes.admit([other], START) == [other]


def test_the_status_waits_for_other_work_but_not_for_a_stuck_lane():
    lanes = Lanes()
    assert lanes.admit([APPLY, STATUS], START) == [APPLY]
    assert lanes.admit([APPLY, STATUS], START + timedelta(seconds=2)) == [STATUS]


def test_an_urgent_status_does_not_wait():
    lanes, urgent = Lanes(), replace(STATUS, is_urgent=True)
    assert lanes.admit([APPLY, urgent], START) == [APPLY, urgent]
    lanes.finish(urgent, START)
    assert lanes.next_retry()[0] == START + timedelta(seconds=0.05)


def test_a_settled_pool_has_no_timer():
    lanes = Lanes()
    lanes.admit([DRAIN], START)
    lanes.finish(DRAIN, START)
    lanes.admit([], START)
    assert lanes.next_retry() is None
