from dataclasses import replace
from datetime import timedelta

import pytest

from poolkeeper.plan import steps
from poolkeeper.plan.view import Readiness
from support.model import START, Model
from support.pools import template


def chosen(model):
    return [step.pod.name for step in model.plan().of(steps.MarkForRemoval)]


def test_the_idle_are_picked_before_the_busy_and_the_unready_before_the_ready():
    model = Model(replicas=4).settle()
    busy, busy_unready, idle, idle_unready = model.alive()
    model.set_busy(busy, busy_unready)
    model.set_pod(busy_unready, readiness=Readiness.UNREADY)
    model.set_pod(idle_unready, readiness=Readiness.UNREADY)
    model.edit(replicas=0)
    assert chosen(model) == [idle_unready, idle, busy_unready, busy]


def test_replicas_is_lowered_only_once_the_replica_set_has_seen_the_release():
    model = Model(replicas=3).settle()
    model.edit(replicas=2)
    for _ in range(10):
        model.run_batch()
    assert sum(pod.released for pod in model.pods.values()) == 1
    assert model.plan().of(steps.Scale) == []

    model.run_controllers()
    assert [step.replicas for step in model.plan().of(steps.Scale)] == [2]


def test_a_busy_pod_that_the_replica_set_would_take_first_is_detached_and_still_counts():
    model = Model(replicas=3).settle()
    unready, busy, _ = model.alive()
    model.set_busy(unready, busy)
    model.set_pod(unready, readiness=Readiness.UNREADY)
    model.edit(replicas=2)
    assert model.settle().alive() == [unready, busy]
    assert not model.pods[unready].attached


@pytest.mark.parametrize(("timeout", "seconds"), [("90s", 90), ("1h30m", 5400), ("1.5s", 1.5)])
def test_a_busy_worker_is_waited_for_until_the_timeout(timeout, seconds):
    model = Model(drain={"timeout": timeout}).settle()
    (name,) = model.pods
    model.set_busy(name)
    model.edit(replicas=0)
    assert model.settle().alive() == [name]
    assert model.plan().wake_at == START + timedelta(seconds=seconds)

    model.now = model.plan().wake_at
    assert [step.forced for step in model.plan().of(steps.Release)] == [True]


def test_without_a_timeout_the_wait_has_no_end_and_no_timer():
    model = Model().settle()
    model.set_busy(*model.pods)
    model.edit(replicas=0)
    model.settle().now += timedelta(days=999)
    assert (model.plan().steps, model.plan().wake_at) == ([], None)


def test_a_deletions_timeout_counts_from_the_deletion_even_if_the_operator_was_down():
    model = Model(drain={"timeout": "1h"}).settle()
    model.set_busy(*model.pods)
    model.delete_pool()
    model.now += timedelta(minutes=45)
    assert model.settle().plan().wake_at == START + timedelta(hours=1)


def test_a_pod_stuck_terminating_holds_a_deletion_only_for_its_grace_period():
    model = Model().settle()
    model.end_pod(*model.pods)
    model.delete_pool()
    for _ in range(10):
        model.run_batch()
    assert model.pool is not None

    model.now = model.plan().wake_at
    for _ in range(10):
        model.run_batch()
    assert model.pool is None and not model.records


@pytest.mark.parametrize(
    ("replicas", "surge", "unavailable", "new", "old"),
    [(8, "25%", 0, 2, 8), (3, "25%", 0, 1, 3), (8, 0, "25%", 2, 6), (3, 0, "25%", 1, 2)],
)
def test_a_version_that_never_gets_ready_takes_no_more_than_the_bounds(
    replicas, surge, unavailable, new, old
):
    rollout = {"maxSurge": surge, "maxUnavailable": unavailable}
    model = Model(replicas=replicas, rollout=rollout, version="old").settle()
    model.edit(template=template("v2"), version="new")
    model.settle(start_pods=False)
    versions = [model.pods[name].version for name in model.alive()]
    assert (versions.count("new"), versions.count("old")) == (new, old)
    assert model.pool.status.current_version == "old"


def test_old_workers_that_only_drain_do_not_keep_a_new_version_from_starting():
    model = Model(replicas=4, version="old").settle()
    model.set_busy(*model.pods)
    model.edit(replicas=0)
    model.settle().edit(replicas=2, template=template("v2"), version="new")
    assert model.settle().pool.status.ready_replicas == 2
    assert model.condition("Ready").status == "True"


def test_a_pool_restored_without_its_status_carries_on_with_its_pods():
    model = Model(replicas=2, version="old").settle()
    pods = model.alive()
    model.edit(template=template("v2"), version="new")
    model.settle(start_pods=False)
    model.pool = replace(model.pool, status=type(model.pool.status)())
    assert set(model.settle(start_pods=False).alive()) > set(pods)
    assert model.pool.status.current_version == "old"
