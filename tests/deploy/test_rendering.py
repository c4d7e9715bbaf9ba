"""What the chart renders from its values."""

import re
import tomllib

import pytest

from poolkeeper.api import manifests
from poolkeeper.api.kinds import DEFAULT_ALLOWED_KINDS, Kind
from poolkeeper.cli.doctor import required_rights
from support.chart import CHART, DEFAULTS, ROOT, SHARED, Refused, render

JOBS = Kind("batch/v1", "Job", "jobs")
ONLY_JOBS = [{"kind": JOBS.qualified, "resource": JOBS.plural}]


@pytest.fixture(scope="module")
def usual():
    return render()


def of_kind(objects, *kinds):
    return [obj for obj in objects if obj["kind"] in kinds]


def pod_of(objects):
    (deployment,) = of_kind(objects, "Deployment")
    return deployment["spec"]["template"]["spec"]


def env_of(objects):
    (container,) = pod_of(objects)["containers"]
    return {v["name"]: v.get("value") or v["valueFrom"] for v in container["env"]}


def granted(objects):
    """The permissions that are bound to the operator."""
    bindings = of_kind(objects, "RoleBinding", "ClusterRoleBinding")
    bound = {binding["roleRef"]["name"] for binding in bindings}
    return {
        required_rights.Right(role["metadata"].get("namespace", ""), group, *parts[::2], name, verb)
        for role in of_kind(objects, "Role", "ClusterRole")
        if role["metadata"]["name"] in bound
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for parts in (resource.partition("/") for resource in rule["resources"])
        for name in rule.get("resourceNames", [""])
        for verb in rule["verbs"]
    }


def test_the_operator_gets_what_doctor_says_it_needs_and_only_reads_its_definitions_besides():
    rights = granted(render(allowedKinds=ONLY_JOBS))
    needed = (
        required_rights.for_pools("", [JOBS])
        | required_rights.for_secret("", "")
        | required_rights.for_runners("")
    )
    needed |= required_rights.for_cordons() | required_rights.for_clusters("system")
    # Only runners with container hooks need this, and their pool's Events say when it is missing.
    needed.add(required_rights.Right("", "", "secrets", "", "", "delete"))
    definitions = {obj["metadata"]["name"] for obj in manifests.crds() + manifests.guard()}

    assert needed <= rights
    assert {(r.verb, r.name) for r in rights - needed} == {("get", name) for name in definitions}


def test_an_operator_that_is_limited_to_some_secrets_may_delete_none():
    rights = granted(render(rbac={"secretNames": ["github"]}))
    assert "delete" not in {right.verb for right in rights if right.resource == "secrets"}


def test_namespace_only_mode_needs_nothing_that_is_cluster_wide():
    narrow = {"secretNames": ["redis"], "createSecrets": False}
    objects = render(namespaces=["a", "123"], allowedKinds=ONLY_JOBS, rbac=narrow, **SHARED)

    assert all("namespace" in obj["metadata"] for obj in objects)
    assert granted(objects) == {
        right
        for namespace in ("a", "123")
        for right in required_rights.for_pools(namespace, [JOBS])
        | required_rights.for_secret(namespace, "redis")
    }
    assert env_of(objects)["POOLKEEPER_NAMESPACE"] == "a,123"


def test_namespace_only_mode_can_have_cluster_wide_permissions_singly_or_all(usual):
    some = granted(render(namespaces=["a"], rbac={"watchNodes": True}, **SHARED))
    assert {right for right in some if not right.namespace} == required_rights.for_cordons()
    assert granted(render(namespaces=["a"], rbac={"clusterWide": True})) == granted(usual)
    assert (
        granted(render(rbac={"watchNodes": False}))
        == granted(usual) - required_rights.for_cordons()
    )


def test_the_crds_and_guard_are_the_generated_ones_and_outlive_the_release(usual):
    for wanted in manifests.crds() + manifests.guard():
        found = of_kind(usual, wanted["kind"])
        (same,) = (obj for obj in found if obj["metadata"]["name"] == wanted["metadata"]["name"])
        assert same["spec"] == wanted["spec"]
        assert same["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


def test_the_defaults_are_the_operators_and_the_images(usual):
    pod, dockerfile = pod_of(usual), (ROOT / "deploy/Dockerfile").read_text()
    (container,) = pod["containers"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    user = "{runAsUser}:{runAsGroup}".format_map(pod["securityContext"])

    assert tuple(row["kind"] for row in DEFAULTS["allowedKinds"]) == DEFAULT_ALLOWED_KINDS
    assert container["image"] == f"poolkeeper:{project['version']}"
    assert f'ENTRYPOINT ["{container["command"][0]}"]' in dockerfile
    assert re.findall("^USER (.*)", dockerfile, re.M) == [user] == ["65532:65532"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert of_kind(usual, "Deployment")[0]["spec"]["replicas"] == 2
    assert len(of_kind(usual, "PodDisruptionBudget")) == 1
    assert of_kind(usual, "Service", "ServiceMonitor") == []
    assert "TEMPORAL_TLS" not in env_of(usual)


def test_temporal_cloud_telemetry_and_webhooks_become_variables_and_services():
    cloud = {"address": "a.tmprl.example:7233", "namespace": "a.b", "uiUrl": "https://ui.example"}
    objects = render(
        temporal=cloud | {"apiKey": {"secretName": "cloud"}},
        otlp={"endpoint": "http://collector.example:4317", "headers": {"secretName": "otlp"}},
        allowedExecPlugins=["aws", "gke-gcloud-auth-plugin"],
        webhook={"enabled": True},
        serviceMonitor={"enabled": True, "labels": {"release": "prometheus"}},
        replicas=1,
    )
    expected = {
        "TEMPORAL_NAMESPACE": "a.b",
        "TEMPORAL_TLS": "true",
        "TEMPORAL_API_KEY": {"secretKeyRef": {"name": "cloud", "key": "api-key"}},
        "POOLKEEPER_TEMPORAL_UI_URL": "https://ui.example",
        "POOLKEEPER_ALLOW_EXEC_PLUGIN": "aws,gke-gcloud-auth-plugin",
        "POOLKEEPER_WEBHOOK_ADDRESS": "[$(POD_IP)]:8081",
        "OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.example:4317",
        "OTEL_EXPORTER_OTLP_HEADERS": {"secretKeyRef": {"name": "otlp", "key": "headers"}},
    }
    assert {name: env_of(objects)[name] for name in expected} == expected

    (monitor,) = of_kind(objects, "ServiceMonitor")
    services, selected = of_kind(objects, "Service"), monitor["spec"]["selector"]["matchLabels"]
    (scraped,) = (s for s in services if selected.items() <= s["metadata"]["labels"].items())
    assert monitor["spec"]["endpoints"][0]["port"] == scraped["spec"]["ports"][0]["name"]
    ports = {port["name"] for port in pod_of(objects)["containers"][0]["ports"]}
    assert {service["spec"]["ports"][0]["targetPort"] for service in services} == ports
    assert of_kind(objects, "PodDisruptionBudget") == []


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"installation": ""}, "/installation"),
        ({"temporal": {"address": "https://temporal.example"}}, "/temporal/address"),
        ({"namespace": "jobs"}, "'namespace' not allowed"),
        ({"allowedKinds": []}, "/allowedKinds"),
        ({"allowedKinds": [{"kind": "Job.batch", "resource": "*"}]}, "/allowedKinds/0/resource"),
        ({"webhook": {"enabled": True, "port": 8080}}, "must differ"),
        ({"serviceAccount": {"create": False}}, "serviceAccount.name is needed"),
    ],
)
def test_a_bad_value_is_named(values, cause):
    with pytest.raises(Refused, match=cause):
        render(**values)


def test_no_value_is_ignored():
    def leaves(values):
        for key, value in values.items():
            is_ours = isinstance(value, dict) and key not in passed_through
            yield from (key, *leaves(value)) if is_ours else (key,)

    passed_through = "resources", "securityContext", "podSecurityContext"
    templates = "".join(path.read_text() for path in (CHART / "templates").iterdir())
    assert [key for key in leaves(DEFAULTS) if not re.search(rf'[."]{key}\b', templates)] == []
