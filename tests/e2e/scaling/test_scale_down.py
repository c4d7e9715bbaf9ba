"""No killed work: a scale-down removes idle workers, and waits for busy ones."""

import asyncio
import random
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

import pytest

from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import keys, manifests
from poolkeeper.api.kinds import DEPLOYMENT, EVENT, POD, REPLICA_SET, WORKER, Kind
from poolkeeper.sandbox.node.names import READY
from poolkeeper.sandbox.observer import is_ending
from support.external.registries import ClaimRefused
from support.pools import entry, names, template, timeline, uid
from support.waiting import eventually

BINDING = Kind(
    "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
)


@pytest.fixture
async def without_guard(harness):
    """Exempt the test's namespace, so that the scale-down must work without the guard."""
    name = manifests.guard()[-1]["metadata"]["name"]
    others = {
        "key": "kubernetes.io/metadata.name",
        "operator": "NotIn",
        "values": [harness.namespace],
    }
    scope = {"namespaceSelector": {"matchExpressions": [others]}}
    await harness.kube.patch(BINDING, None, name, {"spec": {"matchResources": scope}})
    probe = await harness.create(
        POD, "probe", metadata={"labels": {keys.KEEP: "true"}}, **template()
    )

    async def is_exempt():
        controller = "--as=system:serviceaccount:kube-system:replicaset-controller"
        return await harness.kubectl("delete", "pod/probe", "--dry-run=server", controller)

    await eventually(is_exempt)
    await harness.delete(POD, probe)


@contextmanager
def lagging(cluster):
    cluster.controller_manager.pause()
    try:
        yield
    finally:
        cluster.controller_manager.resume()


async def released(pool, n):
    async def check():
        return sum(keys.KEEP not in pod["metadata"]["labels"] for pod in await pool.pods()) >= n

    await eventually(check)


@pytest.mark.usefixtures("without_guard")
@pytest.mark.parametrize("adverse", [False, True], ids=["all ready", "one unready, lagging"])
async def test_idle_workers_are_removed_first_and_busy_ones_as_they_finish(harness, adverse):
    pool = await harness.settled_pool(replicas=12)
    pods = await pool.pods()
    busy = [pod for index, pod in enumerate(pods) if index % 4]
    await pool.claim(*busy)

    if adverse:
        await pool.make_unready(busy[0])
        with lagging(harness.cluster):
            for round_ in range(10):  # A backlog of pod events, ahead of ours.
                await asyncio.gather(*(pool.annotate(pod, "noise", str(round_)) for pod in pods))
            await pool.edit(replicas=9)
            await released(pool, 3)
            assert (await pool.deployment())["spec"]["replicas"] == 12
    else:
        await pool.edit(replicas=9)
    await pool.has_exactly(busy)
    await pool.count(WORKER, 9)

    await pool.edit(replicas=5)
    draining = await pool.draining(4)
    await pool.condition("Progressing", reason="WaitingForBusyWorkers", saying=["4 busy workers"])
    assert (await pool.status())["replicas"] == 5
    for pod in draining:
        await pool.has_exactly(busy)
        await pool.finish(pod)
        busy = [other for other in busy if uid(other) != uid(pod)]
    await pool.has_exactly(busy)
    await pool.settled()


async def test_the_guard_saves_a_busy_pod_that_turns_unready_at_the_last_moment(harness):
    pool = await harness.settled_pool(replicas=3)
    *busy, _ = await pool.pods()
    await pool.claim(*busy)
    lowering = harness.proxy.hold("patch", "deployments")
    await pool.edit(replicas=2)
    await eventually(lambda: lowering.fired)

    await pool.make_unready(busy[0])
    lowering.lift()

    await pool.has_exactly(busy)
    assert await eventually(
        lambda: harness.kube.items(EVENT, harness.namespace, fields="reason=FailedDelete")
    )


async def test_scaling_the_deployment_by_hand_is_undone_and_kills_nothing(harness):
    pool = await harness.settled_pool(replicas=3)
    pods = await pool.pods()
    await pool.claim(*pods)
    deployment = await pool.deployment()

    for size in (0, 6):
        await harness.patch(DEPLOYMENT, deployment, {"spec": {"replicas": size}})

        async def is_restored():
            return (await pool.deployment())["spec"]["replicas"] == 3

        await eventually(is_restored)
        await pool.has_exactly(pods)


async def test_editing_the_deployments_template_restarts_no_pod(harness):
    pool = await harness.settled_pool(replicas=2)
    pods = await pool.pods()
    name = (await pool.deployment())["metadata"]["name"]

    await harness.kubectl("set", "image", f"deployment/{name}", "worker=worker:by-hand")

    async def is_reverted():
        (container,) = (await pool.deployment())["spec"]["template"]["spec"]["containers"]
        return container["image"] == "worker:v1"

    await eventually(is_reverted)
    await pool.settled()
    assert set(harness.pod_history.states) == names(pods)
    assert "paused" in await harness.kubectl("rollout", "restart", f"deployment/{name}", code=1)


async def test_a_deleted_replica_set_comes_back(harness):
    pool = await harness.settled_pool(replicas=2)
    before = await pool.pods()
    await harness.delete(REPLICA_SET, (await pool.owned(REPLICA_SET))[0])
    await pool.in_state(before[0], None)
    await pool.count(WORKER, 2)
    await pool.settled()
    assert names(await pool.pods()).isdisjoint(names(before))


async def test_an_autoscaler_aimed_at_the_pool_drains_before_it_shrinks(harness):
    pool = await harness.settled_pool(replicas=4)
    busy = (await pool.pods())[:3]
    await pool.claim(*busy)
    scaler = {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "spec": {"scaleTargetRef": {}, "minReplicas": 1, "maxReplicas": 2},
    }

    await pool.edit(resources=[entry("scaler", scaler)])

    await pool.has_exactly(busy)
    (last,) = await pool.draining(1)
    await pool.finish(last)
    await pool.count(POD, 2)
    assert (await pool.get())["spec"]["replicas"] == 2


async def test_growing_during_a_drain_adds_workers_and_still_removes_the_drained(harness):
    pool = await harness.settled_pool(replicas=2)
    await pool.claim(*await pool.pods())
    await pool.edit(replicas=1)
    (draining,) = await pool.draining(1)

    await pool.edit(replicas=2)
    await pool.ready()
    (fresh,) = [p for p in await pool.pods() if not (await pool.worker(p))["spec"]["claims"]]
    # Left to itself, the ReplicaSet would take this one instead.
    await pool.make_unready(fresh)
    await pool.finish(draining)

    await pool.in_state(draining, None)
    with suppress(KubeError):
        await pool.annotate(fresh, READY, None)
    await pool.settled()
    await pool.count(POD, 2)


async def test_a_worker_set_to_draining_by_hand_is_replaced_when_it_is_done(harness):
    pool = await harness.settled_pool()
    (pod,) = await pool.pods()
    await pool.claim(pod)

    await harness.patch(WORKER, await pool.worker(pod), {"spec": {"state": "Draining"}})

    await pool.count(WORKER, 2)
    await pool.finish(pod)
    await pool.in_state(pod, None)
    await pool.settled()
    await pool.count(POD, 1)


async def test_a_terminated_workflow_is_replaced_and_keeps_the_original_deadline(harness):
    pool = await harness.settled_pool(drain={"timeout": "6s"})
    (pod,) = await pool.pods()
    await pool.claim(pod)
    harness.may_delete_busy |= names([pod])
    await pool.edit(replicas=0)
    (draining,) = await pool.draining(1)
    started = draining["metadata"]["annotations"][keys.DRAIN_STARTED]
    await pool.condition("Progressing", reason="WaitingForBusyWorkers")
    terminated = (await pool.workflow.describe()).run_id

    await pool.workflow.terminate("from the UI")

    await pool.reported_lost(pod)
    assert (await pool.workflow.describe()).run_id != terminated
    states = harness.pod_history.states[pod["metadata"]["name"]]
    assert (await eventually(lambda: list(filter(is_ending, states))))[0]["metadata"][
        "annotations"
    ][keys.DRAIN_STARTED] == started
    (event,) = await harness.kube.items(EVENT, harness.namespace, fields="reason=DrainTimedOut")
    waited = datetime.fromisoformat(event["lastTimestamp"]) - datetime.fromisoformat(started)
    assert waited > timedelta(seconds=5)  # An Event's time is cut to the second.


async def test_no_claimed_worker_is_removed_while_claims_race_the_drains(harness):
    pool = await harness.settled_pool(replicas=8)
    rng, jobs = random.Random(1), []

    async def schedule():
        while True:
            await asyncio.sleep(0.05)
            pod = rng.choice(list(harness.pod_history.current.values()))
            with suppress(KubeError, ClaimRefused):
                await pool.claim(pod)
                jobs.append(pod)
                await asyncio.sleep(rng.uniform(0, 0.2))
                await pool.finish(pod)

    schedulers = [asyncio.create_task(schedule()) for _ in range(4)]
    try:
        for replicas in (2, 8, 1, 6, 3):
            await pool.edit(replicas=replicas)
            await pool.ready()
            await pool.count(POD, replicas)
    finally:
        for scheduler in schedulers:
            scheduler.cancel()

    assert len(jobs) > 10
    states = {worker["spec"]["state"] for worker in timeline(harness.worker_history)}
    assert "Lost" not in states
