from dataclasses import replace
from datetime import timedelta

import pytest

from poolkeeper.api.registry import QueuedJob
from poolkeeper.plan.autoscale.demand import Peer
from poolkeeper.plan.autoscale.peers import jobs_for, peer_of
from support.model import START, Model

PLAIN = Peer("plain", frozenset(), frozenset({"linux"}), 2, 0, None, False)
GPU = replace(PLAIN, name="gpu", labels=frozenset({"linux", "gpu"}))
GROWN = replace(PLAIN, busy=2, newest_job=START)
LOCKED = replace(GPU, group="locked")


def test_a_pool_that_cannot_grow_comes_last_whether_or_not_it_says_so_yet():
    model = Model(registry="github", lifecycle="OneShot", autoscale={"max": 0}).settle()
    assert model.condition("Degraded").status == "False" and peer_of(model.pool, {}).is_degraded


@pytest.mark.parametrize(
    ("pools", "labels", "seconds", "shares"),
    [
        ((PLAIN, GPU), ["Linux"], 0, [1, 0]),
        ((PLAIN, GPU), ["gpu", "windows", ""], 0, [0, 1]),
        ((PLAIN, GPU), ["linux"] * 3, 0, [2, 1]),
        ((PLAIN, GPU), ["linux"] * 9, 0, [7, 2]),
        ((PLAIN, replace(PLAIN, name="other")), ["linux"], 0, [0, 1]),
        ((replace(PLAIN, busy=2), GPU), ["linux"], 0, [0, 1]),
        ((replace(PLAIN, is_degraded=True), GPU), ["linux"], 0, [0, 1]),
        # A job without labels has named a group. No job says which.
        ((PLAIN, LOCKED), [""], 0, [0, 1]),
        ((replace(PLAIN, group="locked"), LOCKED), [""] * 3, 0, [2, 1]),
        ((replace(PLAIN, group="open"), LOCKED), [""], 0, [1, 1]),
        ((PLAIN, LOCKED), ["linux"], 0, [1, 1]),
        # The runners that these jobs called for are busy, and the jobs are still listed.
        ((GROWN, GPU), ["linux"] * 2, 119, [2, 0]),
        ((GROWN, GPU), ["linux"] * 2, 120, [0, 2]),
    ],
)
def test_each_job_counts_for_one_pool_in_each_group(pools, labels, seconds, shares):
    jobs = {
        str(n): QueuedJob(repository="a/b", labels=label.split(), since=START)
        for n, label in enumerate(labels)
    }
    now = START + timedelta(seconds=seconds)
    found = [jobs_for(own, [p for p in pools if p is not own], jobs, now) for own in pools]
    assert [len(queued) for queued, _ in found] == shares
    assert found[1][1].at == (START + timedelta(minutes=2) if seconds == 119 else None)
