import pytest

from poolkeeper.api.kinds import Kind
from poolkeeper.api.names import PoolRef, default_version
from poolkeeper.api.pool import PoolSpec, Resource
from poolkeeper.plan.resources.entries import (
    RenderContext,
    is_pool_scaler,
    is_version_scaler,
    render_resource,
)
from poolkeeper.plan.resources.pod_template import SpecError, render_pod, version_of
from poolkeeper.plan.view import Catalog
from support.model import CATALOG, REF
from support.pools import SETTINGS, template

SCALER = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
BUDGET = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}


def render(body, scope="Pool"):
    entry = Resource(name="x", scope=scope, template=body)
    return render_resource(entry, RenderContext(REF, "local", "v1.2"), CATALOG).body


def test_names_and_pods_stay_the_same_from_release_to_release():
    assert version_of(PoolSpec(template=template())) == "v1-b14ecea0"
    assert REF.object_name("v1.2") == "crew-v1-2-677e4f5e"
    assert render_pod(REF, "v1", template(env=[{"name": "A", "value": "b"}])) == {
        "metadata": {
            "labels": {
                "poolkeeper.dev/installation": "test",
                "poolkeeper.dev/pool": "crew",
                "poolkeeper.dev/version": "v1",
                "poolkeeper.dev/attached": "true",
                "poolkeeper.dev/keep": "true",
            }
        },
        "spec": {
            "containers": [
                {
                    "name": "worker",
                    "image": "worker:v1",
                    "env": [
                        {"name": "POOLKEEPER_POOL", "value": "crew"},
                        {"name": "POOLKEEPER_VERSION", "value": "v1"},
                        {
                            "name": "POOLKEEPER_WORKER_ID",
                            "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}},
                        },
                        {"name": "A", "value": "b"},
                    ],
                }
            ]
        },
    }


@pytest.mark.parametrize(
    ("image", "prefix"),
    [
        ("app:1.2", "1.2"),
        ("host:5000/team/app", "latest"),
        ("host:5000/app:v2@sha256:0123456789abcdef", "v2"),
        ("app@sha256:0123456789abcdef", "0123456789ab"),
        ("app:_odd+tag.", "odd-tag"),
        ("app:" + "x" * 128, "x" * 54),
    ],
)
def test_a_version_is_named_for_its_image(image, prefix):
    assert default_version(image, "aabbccddeeff") == f"{prefix}-aabbccdd"


def test_names_that_would_collide_once_cleaned_or_cut_stay_distinct():
    ref = PoolRef("test", "team", "p" * 63)
    found = {REF.object_name(v) for v in ("v1.0", "v1-0", "V1-0", "v1_0")}
    found |= {ref.object_name(v) for v in ("a", "b")}
    assert len(found) == 6 and max(map(len, found)) == 63


def test_tokens_are_replaced_in_values_and_all_other_text_is_left_alone():
    data = {
        "$(poolkeeper.pool)": "$(poolkeeper.namespace)/$(poolkeeper.pool)@$(poolkeeper.version)",
        "other": "$(HOME) ${x} {{y}} $(poolkeeper \\1",
    }
    assert render(SETTINGS | {"data": data})["data"] == data | {
        "$(poolkeeper.pool)": "team/crew@v1.2"
    }


def test_blanks_are_filled_and_what_the_user_wrote_is_not():
    assert render(SCALER | {"spec": {"scaleTargetRef": {}}})["spec"]["scaleTargetRef"] == {
        "apiVersion": "poolkeeper.dev/v1alpha1",
        "kind": "WorkerPool",
        "name": "crew",
    }
    blank, own = ({"selector": {"matchLabels": labels}} for labels in ({}, {"a": "b"}))
    assert render(BUDGET | {"spec": blank}, "Version")["spec"]["selector"] == {
        "matchLabels": REF.labels("v1.2")
    }
    assert render(BUDGET | {"spec": own})["spec"] == own
    assert blank == {"selector": {"matchLabels": {}}}


@pytest.mark.parametrize(
    "target", [{"envSourceContainerName": "worker"}, {"kind": "WorkerPool"}, {"name": ""}, None]
)
def test_a_scale_target_without_a_name_is_filled_in_beside_its_other_keys(target):
    body = SCALER | {"spec": {"scaleTargetRef": target}}
    pool = {"apiVersion": "poolkeeper.dev/v1alpha1", "kind": "WorkerPool", "name": "crew"}
    assert render(body)["spec"]["scaleTargetRef"] == (target or {}) | pool
    assert is_pool_scaler(Resource(name="x", template=body))
    assert is_version_scaler(Resource(name="x", scope="Version", template=body))


@pytest.mark.parametrize(
    ("body", "scope", "cause"),
    [
        ({"kind": "ConfigMap"}, "Pool", "needs an apiVersion"),
        (SETTINGS | {"apiVersion": "../v1"}, "Pool", "needs an apiVersion"),
        ({"apiVersion": "v1"}, "Pool", "needs a kind"),
        ({"apiVersion": "v1", "kind": "Secret"}, "Pool", "Secret is not an allowed kind"),
        ({"apiVersion": "serving.dev/v1", "kind": "Service"}, "Pool", "not an allowed kind"),
        ({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject"}, "Pool", "install its CRD"),
        (SETTINGS | {"data": {"a": "$(poolkeeper.pol)"}}, "Pool", r"poolkeeper.pol\) is unknown"),
        (SETTINGS | {"metadata": {"namespace": "other"}}, "Pool", "the pool's namespace"),
        (SETTINGS | {"metadata": {"name": ".."}}, "Pool", "not a valid name"),
        (SETTINGS | {"metadata": {"name": "one"}}, "Version", "must hold"),
        (SETTINGS | {"metadata": {"finalizers": ["x"]}}, "Pool", "finalizers cannot be set"),
        (SETTINGS | {"metadata": {"labels": []}}, "Pool", "labels must be an object"),
        (SCALER | {"spec": {"scaleTargetRef": {}}}, "Version", "give it scope Pool"),
        (SCALER | {"spec": {"scaleTargetRef": {"kind": "Deployment"}}}, "Pool", "has no name"),
    ],
)
def test_a_bad_entry_names_its_field_and_cause(body, scope, cause):
    with pytest.raises(SpecError, match=rf"spec.resources\[x\].template.*{cause}"):
        render(body, scope)


@pytest.mark.parametrize(
    ("pod", "cause"),
    [
        ({}, "at least one container"),
        ({"spec": []}, "spec must be an object"),
        ({"spec": {"containers": {"name": "a"}}}, "containers must be a list"),
        ({"spec": {"containers": ["a"]}}, r"containers\[0\] must be an object"),
        (template(env={"A": "b"}), "env must be a list"),
        (template(env=["A=b"]), r"env\[0\] must be an object"),
        (template(env=[{"name": "POOLKEEPER_POOL"}]), "Poolkeeper's to set"),
        (template() | {"metadata": {"labels": {"poolkeeper.dev/pool": "x"}}}, "Poolkeeper's"),
    ],
)
def test_a_bad_template_names_its_field_and_cause(pod, cause):
    with pytest.raises(SpecError, match=f"spec.template.*{cause}"):
        version_of(PoolSpec(template=pod))


@pytest.mark.parametrize(("exists", "length"), [(False, 54), (True, 60)])
def test_a_scaled_object_gets_a_name_that_keda_accepts_unless_it_has_one(exists, length):
    kind = Kind("keda.sh/v1alpha1", "ScaledObject", "scaledobjects")
    body = {"apiVersion": kind.api_version, "kind": kind.name, "spec": {"scaleTargetRef": {}}}
    context = RenderContext(PoolRef("a", "b", "p" * 55), "local", "v1", exists=lambda *_: exists)
    catalog = Catalog(frozenset({kind.qualified}), {kind.qualified: kind})
    assert (
        len(render_resource(Resource(name="keda", template=body), context, catalog).name) == length
    )
