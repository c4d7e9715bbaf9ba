"""An outage neither fails a rollout, nor brings back what has been removed."""

import pytest

from poolkeeper.api.kinds import CONTROLLER_REVISION
from poolkeeper.plan import steps
from poolkeeper.plan.preview import preview
from poolkeeper.plan.view import Unknown
from support.model import Model

ROLLBACK = {"deadline": "1m", "onFailure": "Rollback"}


def rolling_out():
    model = Model(registry="redis", replicas=2, rollout=ROLLBACK).settle()
    model.deploy("v2").settle(start_pods=False)
    assert model.pool.status.rollout.waiting_since
    return model


@pytest.mark.parametrize("outage", ["reads", "writes", "operator"])
def test_an_outage_does_not_count_against_the_deadline(outage):
    model = rolling_out()
    model.run_node()
    if outage == "reads":
        model.registry.reachable = False
        model.settle().registry.reachable = True
    if outage == "writes":
        model.fail(*model.plan().of(steps.Register))
    model.wait(hours=1)
    for write in model.plan().of(steps.WriteStatus):
        model.do(write)
    assert model.settle().pool.status.current_version == "v2"


def test_workers_that_cannot_start_without_their_broker_are_not_rolled_back():
    model = Model(registry="celery", rollout=ROLLBACK).settle()
    model.registry.reachable = False
    model.deploy("v2").settle(start_pods=False).wait(hours=1).settle(start_pods=False)
    model.registry.reachable = True
    assert model.settle(start_pods=False).settle().pool.status.current_version == "v2"


def test_a_rollback_is_called_one_from_its_first_status():
    (write,) = rolling_out().wait(minutes=2).plan().of(steps.WriteStatus)
    assert "; rolled back; " in write.status.condition("Degraded").message


def test_a_removed_version_stays_gone_while_temporal_cannot_be_read():
    model = Model(
        registry="temporal",
        sunset={"scaleDownAfter": "0s", "deleteAfter": "0s"},
        rollout={"revisionHistoryLimit": 0},
    ).settle()
    revisions = dict(model.objects[CONTROLLER_REVISION])
    assert model.deploy("v2").settle().states() == {"v2": "Current"}
    model.objects[CONTROLLER_REVISION] |= revisions
    model.registry.reachable = False

    assert (model.settle().states(), model.sizes()) == ({"v2": "Current"}, {"v2": 1})
    assert revisions.keys() <= model.objects[CONTROLLER_REVISION].keys()
    model.registry.reachable = True
    assert revisions.keys().isdisjoint(model.settle().objects[CONTROLLER_REVISION])


def test_a_preview_promises_a_sunset_delay_only_where_the_operator_keeps_it():
    model = Model(registry="temporal").settle()
    model.registry.silent.add("v2")
    model.deploy("v2").settle().deploy("v3")
    shown = {c.subject: c.detail for c in preview(model.view(), model.pool, model.now).changes}
    assert shown["Deployment crew-v1"] == "24h after v1 has drained"
    assert shown["Deployment crew-v2"] == "at once, because v2 has never had work"
    assert model.settle().sizes().keys() == {"v1", "v3"}


@pytest.mark.parametrize(("interval", "seconds"), [(None, None), ("5s", 5), ("1ms", 1)])
def test_a_settled_pool_reads_its_routing_as_often_as_it_is_told(interval, seconds):
    every = (
        Model(registry="temporal", temporal={"pollInterval": interval}).settle().plan().poll_every
    )
    assert (every and every.total_seconds()) == seconds


def test_a_new_version_starts_while_its_routing_is_being_read_and_nothing_else_does():
    model = Model(registry="temporal", replicas=2).settle().deploy("v2")
    model.unknown = {"routing": Unknown()}
    assert (model.settle().sizes(), model.states()) == ({"v1": 2, "v2": 2}, {"v1": "Current"})
    model.unknown = {}
    assert model.settle().pool.status.current_version == "v2"


@pytest.mark.parametrize(("registry", "is_urgent"), [("temporal", True), ("", False)])
def test_the_only_urgent_status_is_that_of_a_routing_change(registry, is_urgent):
    model, done = Model(registry=registry).settle(), []
    carry_out = model.do
    model.do = lambda step: (done.append(step), carry_out(step))
    model.deploy("v2").settle().edit(replicas=2)
    model.settle()
    writes = [step for step in done if isinstance(step, steps.WriteStatus)]
    assert [step.is_urgent for step in writes] == [is_urgent, False]
