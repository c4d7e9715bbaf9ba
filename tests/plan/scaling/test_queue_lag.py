"""A job that has started is seen busy before it is seen to leave the queue."""

from datetime import timedelta

from poolkeeper.api.pool import Autoscale
from poolkeeper.api.status import AutoscaleStatus
from poolkeeper.plan.result import Plan
from poolkeeper.plan.scaling.size import _with_queue
from support.model import START


def test_a_job_is_not_counted_twice_unless_it_goes_on_waiting():
    def demand(seconds, state, busy, queued):
        plan = Plan(START + timedelta(seconds=seconds))
        wanted, memory = _with_queue(plan, Autoscale(), state, busy, queued)
        return wanted, AutoscaleStatus(size=wanted, **memory)

    jobs = [START] * 4
    wanted, state = demand(0, AutoscaleStatus(size=0), 0, jobs)
    assert wanted == 4
    wanted, state = demand(5, state, 4, jobs)
    assert wanted == 4
    assert demand(6, state, 4, [START + timedelta(seconds=6)])[0] == 5
    assert demand(30, state, 4, jobs)[0] == 8
