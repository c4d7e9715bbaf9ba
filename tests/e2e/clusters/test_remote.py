"""No leaks: workers in another cluster, and the deletions that are pending there."""

import asyncio
import json
import sys

import pytest
from temporalio.client import WorkflowExecutionStatus

from poolkeeper.api import keys
from poolkeeper.api.kinds import CONFIG_MAP, DEPLOYMENT, EVENT, POD, SECRET, WORKER, WORKER_CLUSTER
from poolkeeper.plan.resources import render
from support.pools import SLEEPER, entry, names, template, uid
from support.proxy.kubernetes import kubeconfig_for
from support.remote import Remote, second_cluster
from support.telemetry import failing_activities
from support.versioned import AT_ONCE, finish, versioned_pool
from support.waiting import eventually


@pytest.fixture
async def far(site):
    async with Remote(site, await asyncio.to_thread(second_cluster, site.stack)) as far:
        yield far
        for call in far.proxy.calls:
            assert call.status != 403, call
        site.report_deletions(far.proxy)
        assert far.token not in site.operator.log + json.dumps(await far.get())


async def has_pending_deletion(pool, text):
    async def check():
        pending = (await pool.status()).get("pendingDeletions")
        assert pending and text in pending[0]["target"] + pending[0]["lastError"], pending
        return pending[0]

    return await eventually(check)


async def test_replicas_are_divided_kept_and_removed_at_once_with_the_pool(site, far):
    scaler = {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "spec": {"scaleTargetRef": {}, "maxReplicas": 20},
    }
    resources = [entry(), entry("scaler", scaler)]
    placement = far.placement(local=1, far=2)
    pool = await site.settled_pool(replicas=6, placement=placement, resources=resources)
    busy, dying, *_ = await far.count(pool, POD, 4)
    assert len(await pool.pods()) == 2
    assert (await pool.worker(busy))["spec"]["cluster"] == far.name
    assert not far.proxy.writes("horizontalpodautoscalers")
    assert f"{far.name}: 4 of 4 Active" in await site.poolkeeper(
        "status", "crew", "-n", site.namespace
    )

    settings = await far.kube.get(CONFIG_MAP, far.namespace, "crew-settings")
    await far.kube.delete(CONFIG_MAP, far.namespace, "crew-settings", uid=uid(settings))
    await far.kube.delete(POD, far.namespace, dying["metadata"]["name"], uid=uid(dying))
    await pool.in_state(dying, None)
    await eventually(lambda: far.kube.get(CONFIG_MAP, far.namespace, "crew-settings"))
    await pool.claim(busy)

    await site.kube.delete(WORKER_CLUSTER, None, far.name, uid=uid(await far.get()))
    await pool.delete()
    assert names(await far.count(pool, POD, 1)) == names([busy])
    await pool.in_state(busy, "Draining")
    assert await far.get()
    await pool.finish(busy)

    await pool.gone()
    assert await far.holds_nothing_of(pool) and await far.get() is None
    assert await pool.owned(WORKER) == []


async def test_nothing_is_created_remotely_until_the_placement_is_recorded(site, far):
    await site.operator.start()
    await far.says("Connected")
    held = site.proxy.hold("patch", "workerclusters")
    pool = await site.pool(placement=far.placement(local=1), replicas=2)
    await eventually(lambda: held.fired)
    await pool.count(WORKER, 1)
    assert far.proxy.writes() == []

    held.lift()
    await pool.settled()
    assert (await far.row(pool))["identity"] == (await far.get())["status"]["identity"]

    # Someone else removes it all first.
    await site.operator.stop()
    parent = await far.kube.get(CONFIG_MAP, far.namespace, pool.ref.parent)
    await far.kube.delete(CONFIG_MAP, far.namespace, pool.ref.parent, uid=uid(parent))
    await far.count(pool, POD, 0)
    await pool.edit(placement=far.placement(local=1, far=None))
    await site.operator.start()
    await pool.settled()
    status = await pool.status()
    assert [row["name"] for row in status["clusters"]] == ["local"]
    assert far.name not in json.dumps(status) and await far.holds_nothing_of(pool)


async def test_a_deletion_stays_pending_through_an_outage_and_a_restart(site, far):
    placement = far.placement(local=1)
    pool = await site.settled_pool(replicas=2, placement=placement)
    pods = await far.count(pool, POD, 1)
    far.proxy.go_down()
    await pool.in_state(pods[0], "Unready")

    await pool.delete()

    pending = await has_pending_deletion(pool, far.name)
    await pool.count(POD, 0)
    await pool.in_state(pods[0], "Draining")
    await site.operator.kill()
    await site.operator.start()
    deletion = site.temporal.get_workflow_handle(pool.ref.deletion_id(f"cluster/{far.name}"))

    async def is_retrying():
        failing = await failing_activities(deletion)
        return failing and "no answer" in failing[0].last_failure.message

    await eventually(is_retrying)
    assert (await has_pending_deletion(pool, "no answer"))["since"] == pending["since"]
    assert "Pending deletion" in await site.poolkeeper("status", "crew", "-n", site.namespace)
    await deletion.terminate("from the UI")

    far.proxy.come_back()
    await pool.gone()
    assert await far.holds_nothing_of(pool)

    async def has_completed():
        return (await deletion.describe()).status == WorkflowExecutionStatus.COMPLETED

    await eventually(has_completed)


async def test_a_cluster_that_never_answers_keeps_its_replicas_and_delays_no_other(site, far):
    pool = await site.settled_pool(replicas=4, placement=far.placement(local=1))
    remote_pods = await far.count(pool, POD, 2)
    far.proxy.hang()

    await pool.edit(replicas=2)
    await pool.count(POD, 1)
    assert "timed out" in await pool.condition("Degraded", reason="ClusterUnreachable")
    await pool.edit(replicas=6)
    await pool.count(POD, 3)
    for pod in remote_pods:
        await pool.in_state(pod, "Unready")
    assert (await far.row(pool, lambda row: row["share"] == 3))["failedOver"] is False

    far.proxy.come_back()
    await pool.settled()
    assert names(await far.count(pool, POD, 3)) > names(remote_pods)


async def test_a_broken_kubeconfig_is_named_and_its_replicas_fail_over_and_back(site, far):
    placement = far.placement(local=0, failoverAfter="1h")
    pool = await site.settled_pool(replicas=2, placement=placement)
    busy, idle = await far.count(pool, POD, 2)
    await pool.claim(busy)

    await far.use("users: [")
    assert "not YAML" in await far.says("KubeconfigInvalid")
    since = (await far.row(pool, lambda row: "unreachableSince" in row))["unreachableSince"]
    await site.operator.kill()
    await site.operator.start()
    await pool.edit(replicas=2, capacity=5)
    assert far.name in await pool.condition("Degraded", reason="KubeconfigInvalid")
    assert (await far.row(pool))["unreachableSince"] == since
    assert await pool.pods() == []

    await pool.edit(placement=placement | {"failoverAfter": "1s"})
    replacements = await pool.count(POD, 2)
    await far.row(pool, lambda row: row["failedOver"])
    for pod in replacements:
        await pool.in_state(pod, "Active")
    await pool.in_state(idle, "Draining")

    slow = far.proxy.hold("patch", "deployments")
    await far.use(far.kubeconfig)
    await eventually(lambda: slow.fired)
    await pool.has_exactly(replacements)
    slow.lift()
    await pool.count(POD, 0)
    await pool.in_state(idle, None)
    await pool.in_state(busy, "Draining")
    await pool.finish(busy)
    await pool.settled()
    assert names(await far.count(pool, POD, 2)).isdisjoint(names([busy, idle]))


async def test_another_cluster_behind_the_name_is_refused_and_can_be_abandoned(site, far):
    pool = await site.settled_pool(placement=far.placement(), resources=[entry()])
    (pod,) = await far.count(pool, POD, 1)
    abandon = "abandon", "--cluster", far.name, "-n", site.namespace
    assert "can reach that cluster" in await site.poolkeeper(*abandon, "--yes", code=1)

    await far.use(kubeconfig_for(site.cluster.server, site.cluster, {"token": site.cluster.token}))
    await far.says("ClusterChanged")
    await pool.delete()
    await has_pending_deletion(pool, "another cluster")
    assert await pool.owned(DEPLOYMENT) == [] and await pool.worker(pod)

    listed = await site.poolkeeper(*abandon, stdin="n\n", code=1)
    assert "ConfigMap crew-settings" in listed and "1 pod" in listed
    assert keys.ABANDON not in (await pool.get())["metadata"].get("annotations", {})
    await site.poolkeeper(*abandon, stdin="y\n")

    await pool.gone()
    record = (await far.get())["status"]["abandoned"][str(pool.ref)]
    assert "ConfigMap crew-settings" in record["left"]
    assert await site.kube.items(EVENT, site.namespace, fields="reason=Abandoned")
    assert await pool.owned(WORKER) == [] and await far.owned(pool, POD)

    # The abandoned cluster comes back.
    await far.use(far.kubeconfig)
    await eventually(lambda: far.holds_nothing_of(pool))


async def test_late_creates_are_removed_and_another_installation_is_left_alone(site, far):
    second = site.new_operator(f"{site.installation}-b")
    await second.start()
    theirs = await site.pool("theirs", placement=far.placement(), resources=[entry()])
    theirs.ref = type(theirs.ref)(f"{site.installation}-b", site.namespace, "theirs")
    await theirs.settled()
    await second.stop()
    before = {uid(obj) for k in (POD, DEPLOYMENT, CONFIG_MAP) for obj in await far.owned(theirs, k)}
    first_of_ours = len(far.proxy.calls)

    await site.operator.start()
    pool = await site.settled_pool(placement=far.placement())
    await second.start()
    await pool.edit(replicas=2)
    await pool.settled()
    await pool.delete()
    await pool.gone()

    calls = far.proxy.calls[first_of_ours:]
    assert not [call for call in calls if call.is_write and "theirs" in call.name]
    for kind in (DEPLOYMENT, CONFIG_MAP):
        create = next(call for call in calls if call.is_write and call.plural == kind.plural)
        await far.kube.apply(kind, far.namespace, create.body)
    for kind in (DEPLOYMENT, CONFIG_MAP, POD):
        await far.count(pool, kind, 0)
    after = {uid(obj) for k in (POD, DEPLOYMENT, CONFIG_MAP) for obj in await far.owned(theirs, k)}
    assert after == before


async def test_remote_orphans_are_deleted_with_the_local_parent_and_another_clusters_are_not(
    site, far
):
    pool = await site.settled_pool(placement=far.placement())
    pods = await far.count(pool, POD, 1)
    parent = await far.kube.get(CONFIG_MAP, far.namespace, pool.ref.parent)
    other = type(pool)(site, "other")
    foreign = render.parent(other.ref, far.name, home="another cluster").body
    await far.kube.apply(CONFIG_MAP, far.namespace, foreign)

    await pool.delete("Orphan")
    await pool.gone()
    assert names(await far.owned(pool, POD)) == names(pods) and parent["data"]["home"]

    await site.delete(CONFIG_MAP, await site.get(CONFIG_MAP, pool.ref.parent))
    await eventually(lambda: far.holds_nothing_of(pool))
    assert await far.owned(other, CONFIG_MAP)


async def test_what_is_missing_or_forbidden_remotely_is_named(site, far):
    script = "import json; print(json.dumps({'status': {'token': __import__('sys').argv[1]}}))"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    user = {"exec": plugin | {"args": ["-c", script, far.token]}}
    await far.use(kubeconfig_for(far.proxy.url, far.cluster, user))
    with_secret = template(command=SLEEPER, envFrom=[{"secretRef": {"name": "database"}}])
    pool = await site.pool(placement=far.placement(), template=with_secret)
    assert "--allow-exec-plugin" in await pool.condition("Degraded", reason="KubeconfigRefused")

    await site.operator.stop()
    await site.operator.start(f"--allow-exec-plugin={sys.executable}")
    assert "Secret database" in await pool.condition("Degraded", reason="DependencyMissing")
    await far.kube.create(SECRET, far.namespace, {"metadata": {"name": "database"}})
    await pool.settled()

    for nonsense, cause in ((b"\xe9", "not JSON"), (b"[]", "as Kubernetes does")):
        far.proxy.go_down(nonsense)

        async def is_named(cause=cause):
            return cause in await pool.condition("Degraded")

        await eventually(is_named)
    far.proxy.come_back()
    await pool.settled()

    # As `kubectl replace` would, this drops the pool's finalizer too.
    await far.edit({"metadata": {"finalizers": []}, "spec": {"allowedNamespaces": ["other"]}})
    await pool.condition("Degraded", reason="NamespaceNotAllowed")
    await eventually(lambda: far.holds_nothing_of(pool))

    await pool.edit(placement=far.placement(local=1, far=None), template=template())
    here = await (await pool.settled()).pods()
    await pool.edit(placement=far.placement())
    await pool.condition("Degraded", reason="NamespaceNotAllowed")
    await pool.edit(placement={"clusters": [{"name": "misspelt"}]})
    assert "misspelt" in await pool.condition("Degraded", reason="ClusterNotFound")
    assert (await pool.worker(here[0]))["spec"]["state"] == "Active"
    await pool.delete()
    await pool.gone()


async def test_temporal_versions_run_in_both_clusters_and_are_sunset_in_both(site, far):
    pool = await versioned_pool(site, replicas=2, placement=far.placement(local=1), sunset=AT_ONCE)
    await pool.routes("v1")
    order = await pool.pin_order()

    await pool.deploy("v2")
    await pool.routes("v2")
    await far.count(pool, DEPLOYMENT, 2)
    await finish(order)

    await pool.has_versions(v2="Current")
    assert names(await far.owned(pool, DEPLOYMENT)) == {"crew-v2"}
    await pool.edit(placement=far.placement(local=1, far=None))
    await pool.has_size("v2", 2)
    await eventually(lambda: far.holds_nothing_of(pool))


@pytest.mark.parametrize("registry_type", ["github"])
async def test_external_registries_serve_remote_workers_and_can_be_abandoned(site, far):
    pool = await site.settled_pool(replicas=2, placement=far.placement(), lifecycle="OneShot")
    busy, _ = await far.count(pool, POD, 2)
    await pool.claim(busy)
    await pool.delete()
    assert names(await far.count(pool, POD, 1)) == names([busy])

    registry = (await pool.get())["spec"]["registryRef"]["name"]
    wrong = {"stringData": dict.fromkeys(site.outside.secret, "wrong")}
    await site.kube.patch(SECRET, site.namespace, registry, wrong)
    await has_pending_deletion(pool, "WorkerRegistry")
    assert await far.owned(pool, POD)

    site.may_die_busy |= names([busy])
    await site.poolkeeper("abandon", "--registry", registry, "-n", site.namespace, "--yes")
    await pool.gone()
    assert await far.holds_nothing_of(pool)
