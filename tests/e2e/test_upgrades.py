"""A new release takes over: no pod notices, and a run that it cannot continue is replaced."""

import asyncio
import os
import sys

from temporalio import workflow
from temporalio.client import WorkflowExecutionStatus
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from poolkeeper.api.kinds import EVENT, SECRET
from poolkeeper.api.names import task_queue
from poolkeeper.plan.payloads import BatchInput
from poolkeeper.plan.steps import REGISTRY_LANE
from support.external.pools import REGISTRY
from support.histories import record
from support.pools import Pool, entry, uid
from support.waiting import eventually


async def test_an_upgrade_in_the_middle_of_a_drain_restarts_no_pod(harness):
    """UPGRADE_FROM may name a checkout of the release to begin with."""
    earlier = os.environ.get("UPGRADE_FROM")
    command = earlier and [sys.executable, "-P", "-m", "poolkeeper"]
    await harness.operator.start(command=command, env=earlier and {"PYTHONPATH": earlier})
    pool = await harness.settled_pool(replicas=3, resources=[entry()], drain={"timeout": "1h"})
    first_run = harness.temporal.get_workflow_handle(
        pool.ref.workflow_id, run_id=(await pool.workflow.describe()).run_id
    )
    pods = await pool.pods()
    await pool.claim(*pods)
    await pool.edit(replicas=2)
    (draining,) = await pool.draining(1)
    await pool.condition("Progressing", reason="WaitingForBusyWorkers")
    deadline = (await pool.workflow.query("state"))["wake_at"]
    receipts = (await pool.status())["applied"]

    await harness.operator.stop()
    await record(first_run)
    await harness.operator.start()

    assert deadline and (await pool.workflow.query("state"))["wake_at"] == deadline
    await pool.has_exactly(pods)
    await pool.finish(draining)
    await pool.has_exactly([pod for pod in pods if uid(pod) != uid(draining)])
    await pool.settled()
    assert len(harness.pod_history.states) == 3
    assert (await pool.status())["applied"] == receipts, "nothing was applied again"
    assert (await first_run.describe()).status != WorkflowExecutionStatus.TERMINATED


async def begin_with_a_timer():
    """Which neither of the real workflows does."""
    await workflow.sleep(3600)


@workflow.defn(name="WorkerPoolWorkflow")
class OtherPoolWorkflow:
    @workflow.run
    async def run(self, _):
        await begin_with_a_timer()


@workflow.defn(name="RemoteDeletionWorkflow")
class OtherDeletionWorkflow:
    @workflow.run
    async def run(self, _):
        await begin_with_a_timer()


async def leave_incompatible_run(harness, kind, workflow_id, argument):
    queue = task_queue(harness.installation)
    options = {"workflow_runner": UnsandboxedWorkflowRunner(), "max_cached_workflows": 0}
    async with Worker(harness.temporal, task_queue=queue, workflows=[kind], **options):
        run = await harness.temporal.start_workflow(
            kind.run, argument, id=workflow_id, task_queue=queue
        )

        async def has_set_its_timer():
            return (await run.describe()).history_length >= 5

        await eventually(has_set_its_timer)
    return harness.temporal.get_workflow_handle(workflow_id, run_id=run.first_execution_run_id)


async def test_runs_that_do_not_replay_are_replaced_once_and_no_others(harness):
    await harness.use_registry("redis")
    crew, owing = Pool(harness, "crew"), Pool(harness, "owing")
    debt_id, job = owing.ref.deletion_id(REGISTRY_LANE), BatchInput(owing.ref, REGISTRY_LANE)
    stuck = [
        await leave_incompatible_run(harness, OtherPoolWorkflow, crew.ref.workflow_id, crew.ref),
        await leave_incompatible_run(harness, OtherDeletionWorkflow, debt_id, job),
    ]
    await asyncio.gather(harness.operator.start(), harness.new_operator().start())
    await crew.create()
    owing = await harness.settled_pool("owing")
    secret = await harness.get(SECRET, REGISTRY)
    await harness.patch(SECRET, secret, {"stringData": {"password": "wrong"}})
    await owing.condition("Degraded")
    await owing.delete()

    async def are_terminated():
        return {(await run.describe()).status for run in stuck} == {
            WorkflowExecutionStatus.TERMINATED
        }

    async def is_paying():
        return (
            await harness.temporal.get_workflow_handle(debt_id).describe()
        ).raw_description.pending_activities

    await eventually(are_terminated, timeout=90)
    await crew.settled()
    await eventually(is_paying)
    await harness.patch(SECRET, secret, {"data": secret["data"]})
    await owing.deleted()
    await (successor := harness.temporal.get_workflow_handle(debt_id)).result()
    await record(successor)

    events = await harness.kube.items(EVENT, harness.namespace)
    told = [event["message"] for event in events if event["reason"] == "RunReplaced"]
    assert len(told) == 2 and all(any(run.run_id in line for line in told) for run in stuck)
