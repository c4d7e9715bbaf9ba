"""A spec of any shape gives a plan, and a condition that names what is wrong."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolkeeper.api.model import MAX_DEPTH
from poolkeeper.plan import steps
from poolkeeper.plan.preview import preview
from support.model import Model
from support.pools import SETTINGS, entry, template

FIELDS = [
    "spec",
    "metadata",
    "labels",
    "annotations",
    "name",
    "containers",
    "env",
    "resources",
    "limits",
    "selector",
]
FIELDS += [
    "matchLabels",
    "scaleTargetRef",
    "kind",
    "apiVersion",
    "image",
    "restartPolicy",
    "nodeName",
    "volumes",
]
values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["", "x", "v1", "Service"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=3)
    ),
    max_leaves=6,
)
objects = st.dictionaries(st.sampled_from(FIELDS), values, max_size=2)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@given(objects, objects, objects, st.sampled_from(["", "temporal", "github"]))
@settings(max_examples=60)
def test_no_template_makes_the_planner_fail(pod, container, resource, registry):
    model = Model(
        registry=registry,
        lifecycle="OneShot" if registry == "github" else "Service",
        template={"spec": {"containers": [{"name": "w"} | container]} | pod},
        resources=[entry(body=SETTINGS | resource)],
    )
    assert model.settle().condition("Ready") is not None


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"template": template(args=nested(MAX_DEPTH)), "version": "v2"}, "spec.template is"),
        (
            {"resources": [entry(body=SETTINGS | {"x": nested(MAX_DEPTH)})]},
            "[settings].template is",
        ),
        (
            {"rollout": {"gate": {"workflowType": "G", "input": nested(MAX_DEPTH + 1)}}},
            "gate.input is",
        ),
    ],
)
def test_a_value_that_is_too_deep_is_named_and_the_pool_can_be_deleted(spec, field):
    model = Model(registry="temporal").settle()
    model.edit(**spec)
    assert f"{field} nested more than 100 levels" in model.settle().condition("Degraded").message
    assert model.sizes() == {"v1": 1}
    model.delete_pool()
    assert model.settle().pool is None


def test_a_spec_that_cannot_be_parsed_changes_no_pod_but_records_follow_their_pods():
    model = Model(replicas=2).settle()
    model.edit(replicas=0)
    model.pool = replace(model.pool, unreadable="drain.timeout")
    assert "spec.drain.timeout cannot be parsed" in model.settle().condition("Degraded").message
    assert len(model.alive()) == 2
    model.end_pod(model.alive()[0])
    assert model.plan().of(steps.Drain)


def test_a_spec_that_cannot_be_parsed_is_refused_by_a_preview_and_still_protects_its_pods():
    model = Model(registry="github", lifecycle="OneShot", replicas=2).settle()
    model.pool = replace(model.pool, unreadable="runner.labels.0")
    assert "cannot be parsed" in preview(model.view(), model.pool, model.now).problems[0]
    busy, ended = model.alive()
    model.set_busy(busy)
    model.exit(ended)
    assert list(model.settle().wait(hours=1).settle().pods) == [busy]
    assert model.pod(busy).protected and not model.pod(busy).drain_started
