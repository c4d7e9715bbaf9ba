"""The demo's scene under Temporal Worker Versioning."""

import asyncio
from collections.abc import Callable
from typing import Any

from temporalio.client import Client, WorkflowHandle

from poolkeeper.api.kinds import API_VERSION, Json
from poolkeeper.sandbox.demo.driver import NAMESPACE, BrokenPromise, Stage

POOL = "orders"


async def roll_out(stage: Stage) -> None:
    """A rollout under Temporal: a gate, a ramp, and a workflow pinned to the old version"""
    temporal = await Client.connect(stage.sandbox.temporal_address)
    stage.do(f"apply WorkerPool {POOL} at v1, and start a workflow that stays open")
    await _deploy(stage, "v1")
    await _until(stage, "v1 to be current", lambda status: status.get("currentVersion") == "v1")
    order = await temporal.start_workflow("Order", id="order-1", task_queue=POOL)
    await _pinned(order, stage.patience)

    stage.do("deploy a broken v2")
    await _deploy(stage, "v2", BROKEN="yes")
    status = await _until(stage, "the gate to fail", lambda s: s.get("rollout", {}).get("failure"))
    if status["currentVersion"] != "v1" or status["rollout"]["percent"]:
        raise BrokenPromise("a version that failed its gate was given work")
    stage.saw("its gate failed, and it was given no work")

    stage.do("deploy v3")
    await _deploy(stage, "v3")
    await _until(stage, "v3 to be ramped", lambda status: _states(status).get("v3") == "Ramping")
    stage.saw("its gate passed, and it gets 25% of new workflows")
    remaining = {"v1": "Draining", "v3": "Current"}
    await _until(stage, "v3 to be current", lambda status: _states(status) == remaining)
    stage.saw("v3 is current and v2 is gone; v1 stays for its pinned workflow")

    stage.do("let that workflow finish")
    await order.signal("finish")
    if (ran_on := await order.result()) != ["v1", "v1"]:
        raise BrokenPromise(f"a workflow pinned to v1 ran on {ran_on}")
    await _until(stage, "v1 to be sunset", lambda status: _states(status) == {"v3": "Current"})
    stage.saw("it finished on v1, which was then stopped, and deleted here and in Temporal")


async def _deploy(stage: Stage, version: str, **env: str) -> None:
    container = {
        "name": "worker",
        "image": f"orders:{version}",
        "command": ["python", "-m", "poolkeeper.sandbox.demo.versioned_worker"],
        "env": [{"name": name, "value": value} for name, value in env.items()],
    }
    pool = {
        "registryRef": {"name": "temporal"},
        "version": version,
        "template": {"spec": {"containers": [container]}},
        "rollout": {
            "strategy": "Progressive",
            "gate": {"workflowType": "SmokeTest"},
            "steps": [{"percent": 25, "pause": "2s"}],
        },
        "sunset": {"scaleDownAfter": "0s", "deleteAfter": "0s"},
    }
    registry = {"temporal": {"address": stage.sandbox.temporal_address}}
    await stage.apply(
        [_object("WorkerRegistry", "temporal", registry), _object("WorkerPool", POOL, pool)]
    )


def _object(kind: str, name: str, spec: Json) -> Json:
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


async def _until(stage: Stage, what: str, check: Callable[[Json], object]) -> Json:
    def found() -> Json | None:
        statuses = (state.get("status", {}) for state in stage.pools.states[POOL])
        return next(filter(check, statuses), None)

    return await stage.expect(what, stage.pools, found)


def _states(status: Json) -> dict[str, str]:
    return {version["name"]: version["state"] for version in status.get("versions", ())}


async def _pinned(order: WorkflowHandle[Any, Any], patience: float) -> None:
    """Its first task pins it."""
    try:
        async with asyncio.timeout(patience):
            async for event in order.fetch_history_events(wait_new_event=True):
                if event.HasField("workflow_task_completed_event_attributes"):
                    return
    except TimeoutError:
        raise BrokenPromise("no worker of the current version took a workflow") from None
