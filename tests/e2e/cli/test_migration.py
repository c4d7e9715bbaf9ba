"""The migration guide's commands, on a copy of what temporal-worker-controller leaves."""

import os
import re
import shlex
from pathlib import Path

import pytest
from temporalio.api.workflowservice import v1 as rpc
from temporalio.service import RPCError

from poolkeeper.api.kinds import DEPLOYMENT, DISRUPTION_BUDGET, POD, Kind
from support.e2e.versioned import VersionedPool, finish, worker_command
from support.forking import poolkeeper_command
from support.pools import template, uid
from support.waiting import eventually

pytestmark = pytest.mark.extended

GUIDE = (Path(__file__).parents[3] / "docs/getting-started/migrating.md").read_text()
CONNECTION, WORKER_DEPLOYMENT, TEMPLATE = (
    Kind("temporal.io/v1alpha1", name, f"{name.lower()}s")
    for name in ("Connection", "WorkerDeployment", "WorkerResourceTemplate")
)
OLD_MANAGER, OLD_BUILD = "controller/temporal-system/1234", "v1-bc45"
OLD_LABELS = {"temporal.io/deployment-name": "orders", "temporal.io/build-id": OLD_BUILD}


async def follow(harness, heading):
    """Run the shell blocks of one section."""
    section = GUIDE.partition(f"### {heading}")[2].partition("\n##")[0]
    blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    assert blocks
    command = f'poolkeeper() {{ {shlex.join(map(str, poolkeeper_command()))} "$@"; }}'
    script = "\n".join([command, f"cd {shlex.quote(str(harness.folder))}", *blocks])
    variables = {
        **dict.fromkeys(("NS", "CONTROLLER_NS"), harness.namespace),
        "NAME": "orders",
        "CONNECTION": "main",
        "TEMPLATES": "budget",
        "CONTROLLER": "controller",
        "BUILD": OLD_BUILD,
        "PATH": f"{harness.stack.bin}{os.pathsep}{os.environ['PATH']}",
    }
    return await harness.command("sh", "-euc", script, env=variables)


def owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {"name": owner["metadata"]["name"], "uid": uid(owner), "controller": True}
    return {"ownerReferences": [reference]}


def running(labels, pod):
    return {"selector": {"matchLabels": labels}, "template": pod | {"metadata": {"labels": labels}}}


async def leave_as_the_old_controller_would(harness, pool):
    for kind in (CONNECTION, WORKER_DEPLOYMENT, TEMPLATE):
        await harness.install_kind(kind)
    await harness.create(DEPLOYMENT, "controller", spec=running({"app": "controller"}, template()))
    held = {"finalizers": ["temporal.io/delete-protection"]}
    address = {"hostPort": harness.stack.temporal_address}
    await harness.create(CONNECTION, "main", metadata=held, spec=address)
    worker = await harness.create(
        WORKER_DEPLOYMENT,
        "orders",
        metadata=held,
        spec={
            "replicas": 1,
            "workerOptions": {"connectionRef": {"name": "main"}, "temporalNamespace": "default"},
            "rollout": {"strategy": "AllAtOnce", "gate": {"workflowType": "SmokeTest"}},
            "sunset": {},
            "template": pool.at("v1")["template"],
        },
        status={"managerIdentity": OLD_MANAGER},
    )
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    budget["spec"] = {"maxUnavailable": 1, "selector": {"matchLabels": {}}}
    spec = {"workerDeploymentRef": {"name": "orders"}, "template": budget}
    entry = await harness.create(TEMPLATE, "budget", metadata=owned_by(worker), spec=spec)
    await harness.create(
        DISRUPTION_BUDGET,
        "old-budget",
        metadata={"labels": OLD_LABELS, **owned_by(entry)},
        spec=budget["spec"] | {"selector": {"matchLabels": OLD_LABELS}},
    )
    injected = {
        "TASK_QUEUE": pool.queue,
        "TEMPORAL_ADDRESS": harness.stack.temporal_address,
        "TEMPORAL_DEPLOYMENT_NAME": str(pool.ref),
        "TEMPORAL_WORKER_BUILD_ID": OLD_BUILD,
    }
    pod = template(
        command=worker_command(), env=[{"name": k, "value": v} for k, v in injected.items()]
    )
    await harness.create(
        DEPLOYMENT,
        f"orders-{OLD_BUILD}",
        metadata={"labels": OLD_LABELS, **owned_by(worker)},
        spec=running(OLD_LABELS, pod),
    )

    await route_as(pool, OLD_MANAGER, OLD_BUILD)


async def route_as(pool, manager, build):
    service = pool.harness.temporal.workflow_service
    request = rpc.SetWorkerDeploymentCurrentVersionRequest(
        **pool.in_temporal, build_id=build, identity=manager
    )

    async def promote():
        try:
            await pool.set_manager(manager)
            return await service.set_worker_deployment_current_version(request)
        except RPCError as error:
            raise AssertionError(error) from None  # The worker has not polled yet.

    await eventually(promote, every=0.3)


async def test_the_guide_moves_a_deployment_over_without_stranding_a_pinned_workflow(harness):
    pool = VersionedPool(harness, "orders")
    await leave_as_the_old_controller_would(harness, pool)
    await harness.operator.start()

    async def old_pods():
        pods = await harness.kube.items(POD, harness.namespace, f"temporal.io/build-id={OLD_BUILD}")
        return [(uid(pod), pod["metadata"].get("deletionTimestamp")) for pod in pods]

    pinned, before = await pool.pin_order(), await old_pods()
    assert "finalizer resets the routing" in await follow(harness, "1.")
    assert "still in use" in await follow(harness, "6.")
    assert f"orders-{OLD_BUILD}" in await follow(harness, "2.")
    assert await harness.get(WORKER_DEPLOYMENT, "orders") is None
    assert await harness.kube.items(POD, harness.namespace, "app=controller") == []
    assert await pool.routing() == (OLD_BUILD,)

    await follow(harness, "3.")
    new = (await pool.status())["currentVersion"]
    assert new != OLD_BUILD and await pool.routing() == (new,)
    assert (await pool.describe()).manager_identity == pool.ref.manager_identity
    assert await finish(await pool.pin_order()) == [new, new]
    await pool.count(DISRUPTION_BUDGET, 1)
    status = "status", "orders", "-n", harness.namespace
    inherited = f"version {OLD_BUILD} in Deployment orders-{OLD_BUILD}, 1 of 1 ready; remove it"
    assert inherited in await harness.poolkeeper(*status)

    await follow(harness, "Going back")
    assert await pool.routing() == (OLD_BUILD,)
    # A settled pool would notice only at its next read of Temporal, minutes later.
    await route_as(pool, pool.ref.manager_identity, new)

    assert "has not drained" in await follow(harness, "4.")
    assert await old_pods() == before and await harness.get(DISRUPTION_BUDGET, "old-budget")
    assert await finish(pinned) == [OLD_BUILD, OLD_BUILD]

    async def is_removed():
        return "deleted" in await follow(harness, "4.")

    await eventually(is_removed, every=1)

    async def record_is_deleted():
        await follow(harness, "5.")
        return True

    await eventually(record_is_deleted, every=1)
    assert await harness.get(DISRUPTION_BUDGET, "old-budget") is None
    assert await pool.version_statuses() == {new: "CURRENT"}
    assert "Inherited" not in await harness.poolkeeper(*status)

    await follow(harness, "6.")
    assert await harness.get(CONNECTION, "main") is None
    await pool.ready()
