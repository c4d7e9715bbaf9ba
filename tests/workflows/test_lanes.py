from datetime import timedelta

from poolkeeper.plan.result import Batch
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


def test_a_batch_that_did_not_work_rests_ever_longer_and_lets_others_pass():
    lanes, now, delays = Lanes(), START, []
    for _ in range(12):
        assert lanes.admit([DRAIN], now) == [DRAIN]
        lanes.release(DRAIN, now)
        assert lanes.admit([DRAIN], now) == []
        delays.append((lanes.next_retry() - now).total_seconds())
        now = lanes.next_retry()
    assert delays == sorted(delays) and (delays[0], delays[-1]) == (0.05, 30)
    assert lanes.admit([DRAIN, DEREGISTER], START) == [DEREGISTER]


def test_new_work_does_not_wait_out_the_rest_of_old():
    lanes = Lanes()
    lanes.admit([DRAIN], START)
    lanes.release(DRAIN, START)
    other = Batch("registry", "drain_workers", "", "other")
    assert lanes.admit([other], START) == [other]


def test_the_status_gives_way_to_other_work_but_not_to_a_stuck_lane():
    lanes = Lanes()
    assert lanes.admit([APPLY, STATUS], START) == [APPLY]
    assert lanes.admit([APPLY, STATUS], START + timedelta(seconds=2)) == [STATUS]


def test_at_rest_there_is_no_timer():
    lanes = Lanes()
    lanes.admit([DRAIN], START)
    lanes.release(DRAIN, START)
    lanes.admit([], START)
    assert lanes.next_retry() is None
