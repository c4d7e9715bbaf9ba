from dataclasses import replace
from datetime import timedelta

import pytest

from poolkeeper.activities.registries.entries import unreadable_record
from poolkeeper.plan import steps
from poolkeeper.plan.view import Readiness
from support.model import START, Model

LATER = START + timedelta(minutes=1)


def outcome(model):
    planned = model.plan().of(steps.RegistryStep)
    return [s.info.state.value if isinstance(s, steps.Register) else s.action for s in planned]


@pytest.mark.parametrize(
    ("pod", "record", "expected"),
    [
        ({}, "idle", []),
        ({}, None, ["Active"]),
        ({"address": "moved"}, "idle", ["Active"]),
        ({"readiness": Readiness.UNREADY}, "busy", ["Unready"]),
        ({"readiness": Readiness.UNREADY}, None, []),
        ({"address": ""}, "idle", ["Unready"]),
        ({"address": ""}, None, []),
        ({"deletion_timestamp": LATER}, "busy", ["drain_workers"]),
        ({"deletion_timestamp": LATER, "address": ""}, "idle", ["drain_workers"]),
        ({"deletion_timestamp": LATER}, None, []),
        ({"drain_started": START}, "idle", ["drain_workers"]),
        ({"drain_started": START}, None, ["Draining"]),
        ({"drain_started": START, "readiness": Readiness.PENDING}, None, []),
        ({"finished": True}, "idle", ["deregister_workers"]),
        ({"finished": True}, "busy", ["report_lost_workers"]),
        ({"exits": 1}, "busy", ["report_lost_workers"]),
        ({"exits": 1, "deletion_timestamp": LATER}, "busy", ["report_lost_workers"]),
        ({"exits": 1}, "idle", ["Active"]),
        (None, "idle", ["deregister_workers"]),
        (None, "busy", ["report_lost_workers"]),
    ],
)
def test_the_first_case_that_fits_decides(pod, record, expected):
    model = Model().settle()
    (name,) = model.pods
    model.set_busy(name, busy=record == "busy")
    if record is None:
        del model.records[name]
    if pod is None:
        del model.pods[name]
    else:
        model.set_pod(name, **pod)
    assert outcome(model) == expected


@pytest.mark.parametrize(("seconds", "lost"), [(-1, True), (0, True), (1, False)])
def test_a_claim_made_after_a_restart_is_not_lost(seconds, lost):
    model = Model().settle()
    (name,) = model.pods
    model.set_pod(name, exits=1, running_since=START)
    claimed_at = START + timedelta(seconds=seconds)
    model.records[name] = replace(
        model.records[name], busy=True, claimed_no_later_than=claimed_at, claims_are_dated=True
    )
    assert bool(model.plan().of(steps.ReportLost)) == lost


def test_unreleased_claims_are_shown_as_lost_for_ten_minutes():
    model = Model().settle()
    (name,) = model.pods
    model.set_busy(name)
    del model.pods[name]
    model.settle()
    assert model.plan().wake_at == START + timedelta(minutes=10)

    model.now = model.plan().wake_at
    assert name not in model.settle().records


def test_a_claim_on_a_settled_pool_changes_no_plan():
    model = Model(replicas=3).settle()
    model.set_busy(*model.pods)
    assert model.plan().steps == []


@pytest.mark.parametrize(("claimed", "spared"), [(-1, False), (0, True), (5, True)])
def test_a_lost_claim_that_may_be_the_new_processs_keeps_its_pod_for_a_while(claimed, spared):
    model = Model().settle()
    (name,) = model.pods
    model.now = LATER
    model.set_pod(name, exits=1, running_since=START)
    claimed_no_later_than = START + timedelta(seconds=claimed)
    model.records[name] = replace(
        model.records[name], busy=True, claimed_no_later_than=claimed_no_later_than
    )

    assert model.settle().records[name].state == "Lost"
    assert (name in model.alive()) == spared
    assert model.pool.status.ready_replicas == 1

    model.set_busy(name, busy=False)
    assert name not in model.settle().pods


def test_an_unreadable_record_keeps_its_pod_until_drain_timeout_and_goes_with_it():
    model = Model(registry="redis", replicas=2, drain={"timeout": "1m"}).settle()
    name = model.alive()[0]
    model.records[name] = unreadable_record("redis", name, "digest", "state is missing")
    assert model.wait(hours=1).settle().condition("Degraded").reason == "RecordUnreadable"
    assert name in model.alive()

    model.delete_pool()
    assert model.settle().alive() == [name]
    assert model.wait(minutes=1).settle().pool is None and not model.records
