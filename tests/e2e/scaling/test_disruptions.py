"""Cordons, evictions, and edits of a pool's Deployment."""

import json

import pytest

from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import keys
from poolkeeper.api.kinds import DISRUPTION_BUDGET, POD, REPLICA_SET
from support.pools import names, template
from support.telemetry import check_with_promtool
from support.waiting import eventually

pytestmark = pytest.mark.extended


async def test_a_tainted_node_loses_only_the_workers_that_can_be_spared(harness):
    spec = {"drain": {"protectBusy": True}, "rollout": {"maxUnavailable": 1}}
    pool = await harness.settled_pool(replicas=3, **spec)
    node, taint = (await pool.pods())[0]["spec"]["nodeName"], "karpenter.sh/disrupted:NoSchedule"
    await harness.kubectl("taint", "node", node, taint)
    try:
        await pool.condition("Progressing", saying=["(Unschedulable)", "before draining 2 workers"])
        await pool.count(POD, 4)
        assert (await pool.status())["readyReplicas"] == 2
    finally:
        await harness.kubectl("taint", "node", node, f"{taint}-")
    await pool.settled()
    await pool.count(POD, 3)


async def test_the_budget_holds_every_busy_pod_and_raises_no_alert(harness):
    pool = await harness.settled_pool(replicas=2, drain={"protectBusy": True})

    async def status_with(healthy):
        status = (await harness.get(DISRUPTION_BUDGET, "crew-busy")).get("status", {})
        return status.get("observedGeneration") and status["currentHealthy"] == healthy and status

    statuses = [await eventually(lambda: status_with(0))]
    await pool.claim(*(pods := await pool.pods()))
    statuses.append(await eventually(lambda: status_with(2)))
    await pool.make_unready(pods[0])
    statuses.append(await eventually(lambda: status_with(1)))
    for name in names(pods):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        with pytest.raises(KubeError, match="disruption budget"):
            await harness.kube.request(
                "POST", POD.path(harness.namespace, name, "eviction"), eviction
            )

    # The condition of kube-prometheus' KubePdbNotEnoughHealthyPods.
    metric = "kube_poddisruptionbudget_status_{}_healthy".format
    series = {
        metric(kind): " ".join(str(status[f"{kind}Healthy"]) for status in statuses)
        for kind in ("desired", "current")
    }
    alert = f"({metric('desired')} - {metric('current')}) > 0"
    check_with_promtool(harness.folder, series, alert, dict.fromkeys(("0m", "1m", "2m")))


@pytest.mark.parametrize(("size", "busy"), [(4, 3), (1, 1), (1, 0), (0, 0)])
async def test_an_edit_of_the_deployment_that_is_resumed_is_undone(harness, size, busy):
    pool = await harness.settled_pool(replicas=size)
    await pool.claim(*(claimed := (await pool.pods())[:busy]))
    deployment = f"deployment/{(await pool.deployment())['metadata']['name']}"
    await harness.operator.stop()
    await harness.kubectl("set", "env", deployment, "EDITED=1")
    await harness.kubectl("rollout", "resume", deployment)

    async def has_rolled_as_far_as_it_can():
        sizes = sorted(found["spec"]["replicas"] for found in await pool.owned(REPLICA_SET))
        return len(sizes) == 2 and sum(sizes) >= size and (size != 1 or sizes == [0, 1])

    await eventually(has_rolled_as_far_as_it_can)
    await harness.operator.start()
    await eventually(lambda: "Undid an edit" in harness.operator.log)
    await pool.finish(*claimed[: size == 1])  # That pod's ReplicaSet was scaled down, so it drains.
    claimed, size = claimed[size == 1 :], size or 1
    await pool.edit(replicas=size)

    async def is_restored():
        found = await pool.owned(POD), await pool.deployment()
        assert "EDITED" not in json.dumps(found) and len(found[0]) == size, await pool.status()
        return found[1]["spec"].get("paused")

    await eventually(is_restored)
    await pool.settled()
    assert names(claimed) <= names(pods := await pool.pods())
    assert not any(keys.DRAIN_STARTED in pod["metadata"].get("annotations", {}) for pod in pods)


async def test_a_first_version_that_keeps_crashing_degrades_its_pool(harness):
    pool = await harness.pool(template=template(command=["sh", "-c", "exit 3"]))
    await pool.condition("Degraded", reason="PodsCrashing", saying=["exited with code 3"])
