"""CI runners whose settings change, or whose pods fail."""

import pytest

from poolkeeper.api.pool import Runner
from poolkeeper.plan.preview import preview
from poolkeeper.plan.registration.runner_settings import RunnerSettings
from support.model import Model

SMALL = {"labels": ["small", "linux"], "group": "open"}
CHANGES = {
    "a label is added": (SMALL | {"labels": ["small", "linux", "big"]}, True),
    "a label is removed": (SMALL | {"labels": ["small"]}, True),
    "the labels are reset": ({"group": "open"}, True),
    "another group": (SMALL | {"group": "locked"}, True),
    "the group is reset": ({"labels": SMALL["labels"]}, True),
    "the same, spelt differently": (
        {"labels": ["Linux", "small", "self-hosted"], "group": "OPEN"},
        False,
    ),
    "another timeout": (SMALL | {"offlineTimeout": "1h"}, False),
}


def runners(**spec):
    return Model(registry="github", lifecycle="OneShot", runner=SMALL, **spec)


def test_every_field_of_a_runner_is_among_the_changes():
    named = {key for runner, _ in CHANGES.values() for key in runner}
    assert named == {field.alias for field in Runner.model_fields.values()}


@pytest.mark.parametrize(("runner", "replaces"), CHANGES.values(), ids=CHANGES)
def test_new_settings_replace_idle_runners_and_let_busy_ones_finish(runner, replaces):
    model = runners(replicas=3, drain={"timeout": "1m"}).settle()
    busy, *idle = model.alive()
    model.set_busy(busy)
    before = model.settle().pool.spec

    model.edit(runner=runner)
    shown = preview(model.view(), model.pool, model.now, before).changes
    model.settle().wait(hours=1).settle()

    subjects = {"runners", *(f"Pod {name}" for name in (busy, *idle))}
    assert {change.subject for change in shown} == (subjects if replaces else set())
    assert set(idle) & set(model.alive()) == (set() if replaces else set(idle))
    assert busy in model.alive() and len(model.alive()) == 3
    assert model.registry.registered == set(model.alive())


def test_plan_shows_new_settings_of_a_pool_without_pods():
    model = runners(replicas=0).settle()
    before = model.pool.spec
    model.edit(runner={"labels": ["big"], "group": "locked"})
    (change,) = preview(model.view(), model.pool, model.now, before).changes
    assert change.detail == "labels self-hosted, big, in group locked"


def test_an_upgrade_replaces_no_runner_and_a_later_change_does():
    model = runners(replicas=2).settle()
    for name in (old := model.alive()):
        model.local.set_one_shot(name, registered=None)
    assert model.settle().alive() == old

    model.edit(runner={"labels": ["big"]})
    assert not set(model.settle().alive()) & set(old)


def test_the_digest_that_pods_store_never_changes():
    assert RunnerSettings(("self-hosted", "Linux"), "Open").digest == "73c8cf62373df6c6"
