"""The step of `demo --full` that rolls out a pool under Temporal Worker Versioning."""

import asyncio
from collections.abc import Callable
from typing import Any

from temporalio.client import Client, WorkflowHandle

from poolkeeper.api.kinds import Json
from poolkeeper.sandbox.demo.driver import BrokenPromise, Driver, manifest

POOL = "orders"


async def roll_out_under_temporal(demo: Driver) -> None:
    """A rollout under Temporal: a gate, a ramp, and a workflow pinned to the old version"""
    temporal = await Client.connect(demo.sandbox.temporal_address)
    demo.announce(f"apply WorkerPool {POOL} at v1, and start a workflow that stays open")
    await _deploy(demo, "v1")
    await _until(demo, "v1 to be current", lambda status: status.get("currentVersion") == "v1")
    order = await temporal.start_workflow("Order", id="order-1", task_queue=POOL)
    await _pinned(order, demo.timeout)

    demo.announce("deploy a broken v2")
    await _deploy(demo, "v2", BROKEN="yes")
    status = await _until(demo, "the gate to fail", lambda s: s.get("rollout", {}).get("failure"))
    if status["currentVersion"] != "v1" or status["rollout"]["percent"]:
        raise BrokenPromise("a version that failed its gate was given work")
    demo.confirm("v2 failed its gate, and was given no work")

    demo.announce("deploy v3")
    await _deploy(demo, "v3")
    await _until(demo, "v3 to be ramped", lambda status: _states(status).get("v3") == "Ramping")
    demo.confirm("v3 passed its gate, and gets 25% of new workflows")
    remaining = {"v1": "Draining", "v3": "Current"}
    await _until(demo, "v3 to be current", lambda status: _states(status) == remaining)
    demo.confirm("v3 is current and v2 is deleted; v1 stays for its pinned workflow")

    demo.announce("let that workflow finish")
    await order.signal("finish")
    if (ran_on := await order.result()) != ["v1", "v1"]:
        raise BrokenPromise(f"a workflow pinned to v1 ran on {ran_on}")
    await _until(demo, "v1 to be sunset", lambda status: _states(status) == {"v3": "Current"})
    demo.confirm(
        "the workflow finished on v1; then v1 was stopped, and deleted here and in Temporal"
    )


async def _deploy(demo: Driver, version: str, **env: str) -> None:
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
    registry = {"temporal": {"address": demo.sandbox.temporal_address}}
    await demo.apply(
        [manifest("WorkerRegistry", "temporal", registry), manifest("WorkerPool", POOL, pool)]
    )


async def _until(demo: Driver, what: str, check: Callable[[Json], object]) -> Json:
    def found() -> Json | None:
        statuses = (state.get("status", {}) for state in demo.pools.states[POOL])
        return next(filter(check, statuses), None)

    return await demo.expect(what, demo.pools, found)


def _states(status: Json) -> dict[str, str]:
    return {version["name"]: version["state"] for version in status.get("versions", ())}


async def _pinned(order: WorkflowHandle[Any, Any], timeout: float) -> None:
    """Wait for the workflow's first task, which pins the workflow to a version."""
    try:
        async with asyncio.timeout(timeout):
            async for event in order.fetch_history_events(wait_new_event=True):
                if event.HasField("workflow_task_completed_event_attributes"):
                    return
    except TimeoutError:
        raise BrokenPromise("no worker of the current version took a workflow") from None
