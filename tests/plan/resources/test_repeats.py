"""Repeated entries of a pod template are merged, and have the effect that they have in a pod."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poolkeeper.api.pool import PoolSpec
from poolkeeper.plan.resources.pod_template import SpecError, render_pod, version_of
from support.model.pool import REF
from support.pools import template

OPTIONAL = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "a", "optional": True}}}
values = st.lists(st.sampled_from(["$(A)", "$(B)", "$$(A)", "$", "x", "y"]), max_size=3).map(
    "".join
)
variables = st.fixed_dictionaries({"name": st.sampled_from("ABC"), "value": values})


def rendered(**container):
    return render_pod(REF, "v1", template(**container))["spec"]["containers"][0]


def as_the_kubelet_expands(env):
    found = {}
    for variable in env:
        found[variable["name"]] = re.sub(
            r"\$\$|\$\(([^)]*)\)",
            lambda m: "$" if m[1] is None else found.get(m[1], m[0]),
            variable["value"],
        )
    return {name: value for name, value in found.items() if not name.startswith("POOLKEEPER_")}


def port(number=80, **fields):
    return {"containerPort": number, **fields}


@given(st.lists(variables, max_size=6))
def test_no_name_is_repeated_and_every_variable_has_the_same_value(env):
    merged = rendered(env=env)["env"][3:]
    assert len({variable["name"] for variable in merged}) == len(merged)
    assert as_the_kubelet_expands(merged) == as_the_kubelet_expands(env)
    if len({variable["name"] for variable in env}) == len(env):
        assert merged == env


@pytest.mark.parametrize(
    ("ports", "merged"),
    [
        ([port(), port(81), port(protocol="UDP")], [port(), port(81), port(protocol="UDP")]),
        ([port(), port(81), port(protocol="TCP")], [port(protocol="TCP"), port(81)]),
        ([port(name="a"), port(hostPort=1)], [port(name="a", hostPort=1)]),
        (
            [port(name="a"), port(name="b")],
            [port(name="a", protocol="TCP"), port(name="b", protocol="")],
        ),
    ],
)
def test_a_repeated_port_keeps_its_names(ports, merged):
    assert rendered(ports=ports)["ports"] == merged


@pytest.mark.parametrize(
    ("container", "cause"),
    [
        ({"env": [{"name": "A", "value": "1"}, OPTIONAL]}, r"env\[1\] is optional and repeats"),
        ({"ports": [port(name=name) for name in "abc"]}, "too many names"),
        ({"ports": [port(name=name, protocol="UDP") for name in "ab"]}, "too many names"),
    ],
)
def test_a_repeat_that_has_no_equivalent_is_refused_with_the_cause(container, cause):
    with pytest.raises(SpecError, match=rf"containers\[0\].*{cause}"):
        version_of(PoolSpec.model_validate({"template": template(**container)}))
