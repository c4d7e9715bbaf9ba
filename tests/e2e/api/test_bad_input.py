"""Bad input is refused or named, disturbs nothing that runs, and clears when fixed."""

import pytest

from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import CONFIG_MAP, EVENT, POD, WORKER, WORKER_REGISTRY, Kind
from support.pools import SETTINGS, Pool, entry, template
from support.waiting import eventually

QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")
FALLING = [{"percent": 50}, {"percent": 10}]


async def test_the_api_server_refuses_what_it_can(harness):
    for name, spec, cause in [
        ("x" * 64, {}, "at most 63 characters"),
        ("crew", {"replicas": -1}, "spec.replicas"),
        ("crew", {"capacity": 0}, "spec.capacity"),
        ("crew", {"version": "no spaces"}, "spec.version"),
        ("crew", {"drain": {"timeout": "1 day"}}, "such as 90s"),
        ("crew", {"drain": {"timeout": "-5s"}}, "such as 90s"),
        ("crew", {"rollout": {"maxSurge": "half"}}, "such as 25%"),
        ("crew", {"rollout": {"maxSurge": "0%"}}, "cannot both be zero"),
        ("crew", {"resources": [entry(), entry()]}, "Duplicate value"),
        ("crew", {"rollout": {"strategy": "Progressive"}}, "needs steps"),
        ("crew", {"rollout": {"steps": [{"percent": 5}]}}, "no other takes them"),
        ("crew", {"rollout": {"strategy": "Progressive", "steps": FALLING}}, "cannot fall"),
        ("crew", {"rollout": {"gate": {"workflowType": "Check"}}}, "need a registryRef"),
        ("crew", {"sunset": {}}, "need a registryRef"),
        ("crew", {"replica": 2}, "unknown field"),
    ]:
        with pytest.raises(KubeError, match=cause):
            await Pool(harness, name).create(**spec)


async def test_a_registry_needs_a_plain_address_and_a_pool_keeps_its_registry(harness):
    with pytest.raises(KubeError, match="without a scheme"):
        await harness.create(WORKER_REGISTRY, "r", spec={"temporal": {"address": "https://a:1"}})
    pool = await Pool(harness, "crew").create()
    with pytest.raises(KubeError, match="registryRef cannot change"):
        await pool.edit(registryRef={"name": "r"})


async def test_a_sentinel_needs_redis_and_the_claims_keep_their_primary(harness):
    sentinel = {"masterName": "main", "addresses": ["127.0.0.1:2", "[::1]:2"]}
    settings = {"url": "redis://127.0.0.1:1", "sentinel": sentinel}
    for spec, cause in [
        ({"celery": settings | {"url": "amqp://127.0.0.1:1"}}, "sentinel needs a redis://"),
        ({"rq": settings | {"sentinel": sentinel | {"addresses": ["127.0.0.1"]}}}, "addresses"),
    ]:
        with pytest.raises(KubeError, match=cause):
            await harness.create(WORKER_REGISTRY, "r", spec=spec)
    registry = await harness.create(WORKER_REGISTRY, "r", spec={"redis": settings})
    await harness.patch(
        WORKER_REGISTRY, registry, {"spec": {"redis": {"sentinel": {"addresses": []}}}}
    )
    for change in (None, {"masterName": "other"}):
        with pytest.raises(KubeError, match="masterName cannot change"):
            await harness.patch(
                WORKER_REGISTRY, registry, {"spec": {"redis": {"sentinel": change}}}
            )


async def test_a_claim_needs_an_active_worker_with_room(harness):
    spec = {"pool": "p", "version": "v", "cluster": "local", "podName": "p", "capacity": 2}
    worker = await harness.create(WORKER, "w", spec=spec | {"state": "Active"})

    async def claim(job):
        await harness.patch(WORKER, worker, [{"op": "add", "path": "/spec/claims/-", "value": job}])

    await claim("a")
    await claim("b")
    with pytest.raises(KubeError, match="no capacity"):
        await claim("c")
    await harness.patch(WORKER, worker, {"spec": {"state": "Draining", "capacity": 1}})
    await harness.patch(WORKER, worker, {"spec": {"claims": []}})
    with pytest.raises(KubeError, match="only an Active"):
        await claim("c")
    with pytest.raises(KubeError, match="never returns"):
        await harness.patch(WORKER, worker, {"spec": {"state": "Active"}})


async def test_the_longest_name_and_the_fullest_worker_work(harness):
    pool = await harness.settled_pool(
        "a." + "x" * 61, version="V" * 63, resources=[entry("y" * 63)]
    )
    (pod,) = await pool.pods()
    claims = [f"{n:0253}" for n in range(256)]
    await harness.patch(WORKER, await pool.worker(pod), {"spec": {"claims": claims}})
    await pool.edit(replicas=0)
    await pool.in_state(pod, "Draining")


async def test_a_bad_spec_is_named_spares_the_workers_and_clears_when_fixed(harness):
    good = {"template": template(), "resources": [entry()]}
    pool = await harness.settled_pool(replicas=2, rollout={"maxUnavailable": 2}, **good)
    neighbour = await harness.settled_pool("neighbour")
    pods = await pool.pods()
    secret = {"name": "TOKEN", "value": 271828}

    def resource(**body):
        return {"resources": [entry(body=SETTINGS | body)]}

    for bad, reason, cause in [
        ({"template": {"spec": {}}}, "InvalidSpec", "at least one container"),
        ({"template": template(imagee="x")}, "InvalidSpec", "imagee"),
        ({"template": template(name="Not Valid")}, "InvalidSpec", "containers[0].name"),
        ({"template": template(env=[secret])}, "InvalidSpec", "expected string"),
        ({"template": template(env=[{"name": "T=271828"}])}, "InvalidSpec", "env[0].name"),
        (
            {"template": template(resources={"limits": {"memory": "1GB"}})},
            "InvalidSpec",
            "limits.memory",
        ),
        (resource(binaryData={"a": "not base64"}), "InvalidSpec", "ConfigMap crew-settings"),
        (resource(kind="Secret"), "KindNotAllowed", "--allow-kind"),
        (resource(apiVersion="keda.sh/v1alpha1", kind="ScaledObject"), "UnknownKind", "its CRD"),
        (resource(apiVersion="v9"), "UnknownKind", "ConfigMap crew-settings"),
        (resource(data={"not a key": ""}), "InvalidSpec", "not a key"),
    ]:
        await pool.edit(**bad)
        message = await pool.condition("Degraded", reason=reason, saying=[cause])
        assert "271828" not in message
        await pool.condition("Ready", "False", reason)
        await pool.has_exactly(pods)
        assert (await pool.status())["readyReplicas"] == 2
        assert await harness.get(CONFIG_MAP, "crew-settings")
        await pool.edit(**good)
        await pool.ready()

    assert await harness.kube.items(
        EVENT, harness.namespace, fields="type=Warning,reason=InvalidSpec"
    )
    await neighbour.settled()
    assert "271828" not in harness.operator.log
    assert len(harness.pod_history.states) == 3


async def test_a_pool_with_a_refused_template_still_scales_and_can_reuse_the_version_name(harness):
    pool = await harness.settled_pool(version="one")
    await pool.edit(template=template(imagee="x"), version="two", replicas=3)
    await pool.condition("Degraded", reason="InvalidSpec")
    await pool.count(WORKER, 3)

    await pool.edit(template=template("v2"))
    await pool.settled()
    assert (await pool.status())["currentVersion"] == "two"


async def test_an_exceeded_quota_is_reported_backs_off_and_clears(harness):
    pool = await harness.settled_pool()
    quota = await harness.create(QUOTA, "tight", spec={"hard": {"pods": "1", "configmaps": "0"}})

    async def is_enforced():
        return (await harness.get(QUOTA, "tight"))["status"].get("used")

    await eventually(is_enforced)
    await pool.edit(replicas=2, resources=[entry()])

    async def has_retried():
        record = (await pool.status())["applied"].get("local/ConfigMap/crew-settings")
        return record and record["repeats"] >= 1

    await eventually(has_retried)
    causes = ["ConfigMap crew-settings", "limited: pods=1"]
    await pool.condition("Degraded", reason="QuotaExceeded", saying=causes)
    assert len([c for c in harness.proxy.writes("configmaps") if c.name == "crew-settings"]) <= 3

    await harness.delete(QUOTA, quota)
    await pool.settled()
    await pool.count(POD, 2)
