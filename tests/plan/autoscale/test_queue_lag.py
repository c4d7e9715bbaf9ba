"""A job that has started is seen busy before it is seen to leave the queue."""

from datetime import timedelta

from poolkeeper.api.autoscale import Autoscale, AutoscaleStatus
from poolkeeper.plan.autoscale.by_workers import add_queue
from support.model import START


def test_a_job_is_not_counted_twice_unless_it_goes_on_waiting():
    def demand(seconds, state, busy, queued):
        state = add_queue(Autoscale(), state, busy, queued, START + timedelta(seconds=seconds))
        return state.size, state

    jobs = [START] * 4
    wanted, state = demand(0, AutoscaleStatus(size=0), 0, jobs)
    assert wanted == 4
    wanted, state = demand(5, state, 4, jobs)
    assert wanted == 4
    assert demand(6, state, 4, [START + timedelta(seconds=6)])[0] == 5
    assert demand(30, state, 4, jobs)[0] == 8
