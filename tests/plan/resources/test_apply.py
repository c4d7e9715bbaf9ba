from dataclasses import replace
from datetime import timedelta

import pytest

from poolkeeper.api.kinds import CONFIG_MAP
from poolkeeper.api.status import Failure
from poolkeeper.plan import steps
from poolkeeper.plan.view import Unknown
from support.model import Model
from support.pools import SETTINGS, entry

NAME = "crew-settings"


def applies(model, **overrides):
    return [step.manifest.name for step in model.plan(**overrides).of(steps.Apply)]


@pytest.mark.parametrize(
    ("change", "applied"),
    [({}, False), ({"uid": "other"}, True), ({"fields": "edited"}, True), (None, True)],
)
def test_an_apply_is_skipped_only_if_the_very_object_is_there_unchanged(change, applied):
    model = Model(resources=[entry()]).settle()
    found = model.objects[CONFIG_MAP].pop(NAME)
    if change is not None:
        model.objects[CONFIG_MAP][NAME] = replace(found, **change)
    assert applies(model) == ([NAME] if applied else [])


def test_a_failed_check_applies_what_is_ours_and_nothing_new():
    model = Model(resources=[entry()]).settle()
    model.edit(resources=[entry(), entry("new")])
    model.now += timedelta(minutes=1)
    assert applies(model, objects=model.objects | {CONFIG_MAP: Unknown()}) == []
    failing = applies(model, objects=model.objects | {CONFIG_MAP: Unknown("500")})
    assert NAME in failing and "crew-new" not in failing


def test_an_entry_that_breaks_keeps_its_object():
    model = Model(resources=[entry()]).settle()
    model.edit(resources=[entry(body=SETTINGS | {"kind": "ConfigMapp"})])
    assert NAME in model.settle().objects[CONFIG_MAP]
    assert model.condition("Degraded").reason == "KindNotAllowed"


def test_two_entries_cannot_render_one_object():
    named = SETTINGS | {"metadata": {"name": "same"}}
    model = Model(resources=[entry("a", named), entry("b", named)]).settle()
    assert "spec.resources[b]" in model.condition("Degraded").message


def test_another_installations_pool_is_left_alone():
    model = Model().settle()
    status = model.pool.status.model_copy(update={"workflow_id": "other/pool/team/crew"})
    model.pool = replace(model.pool, status=status)
    model.edit(replicas=0)
    assert model.plan().steps == []


def test_the_summary_does_not_grow_with_the_pool():
    def size(replicas):
        model = Model(replicas=replicas).settle(start_pods=False)
        model.run_node()
        return len(repr(model.plan().summary()))

    assert size(900) == size(100)


@pytest.mark.parametrize("there", [True, False])
@pytest.mark.parametrize("refused", [True, False])
def test_the_same_apply_is_never_repeated_without_end_or_back_off(there, refused):
    model = Model(resources=[entry()]).settle()
    key, status = f"local/ConfigMap/{NAME}", model.pool.status
    refusal = Failure(reason="InvalidSpec", message="no") if refused else None
    applied = status.applied[key].model_copy(
        update={"repeats": 9, "refusal": refusal, "fields": ""}
    )
    status = status.model_copy(update={"applied": status.applied | {key: applied}})
    model.pool = replace(model.pool, status=status)
    if not there:
        del model.objects[CONFIG_MAP][NAME]

    assert applies(model) == []
    model.now = model.plan().wake_at
    assert applies(model) == [NAME]
