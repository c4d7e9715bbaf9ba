"""Two replicas of one shard: one signals a pool, and the other takes over from it."""

import os
import signal

import pytest

from poolkeeper.api.kinds import POD
from support.pools import SLEEPER, template


async def identities(pool, event_type):
    events = (await pool.workflow.fetch_history()).events
    field = f"{event_type}_event_attributes"
    return [getattr(event, field).identity for event in events if event.HasField(field)]


@pytest.mark.parametrize(
    "fault", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.extended)]
)
async def test_the_replica_that_runs_a_workflow_signals_it_until_it_fails(harness, fault):
    for replica in (harness.operator, harness.new_operator()):
        await replica.start()
    pool = await harness.settled_pool(replicas=2, template=template(command=SLEEPER))
    _, after_start, *_ = (await pool.workflow.fetch_history()).events
    assert not after_start.HasField("workflow_execution_signaled_event_attributes")
    before = len(await identities(pool, "workflow_execution_signaled"))

    for size in (3, 4):
        await pool.edit(replicas=size)
        await pool.settled()

    running = (await identities(pool, "workflow_task_completed"))[-1]
    assert set((await identities(pool, "workflow_execution_signaled"))[before:]) == {running}

    pod, *_ = await pool.pods()
    await pool.claim(pod)
    process = int(running.partition("@")[0])
    os.kill(process, fault)
    try:
        await harness.delete(POD, pod)
        await pool.reported_lost(pod)
    finally:
        if fault == signal.SIGSTOP:
            os.kill(process, signal.SIGKILL)
    assert set((await identities(pool, "workflow_execution_signaled"))[before:]) != {running}


async def test_a_replica_that_has_lost_its_api_server_leaves_its_workflows(harness):
    await harness.operator.start()
    pool = await harness.settled_pool(replicas=1)
    (pod,) = await pool.pods()
    await pool.claim(pod)
    await harness.new_operator(proxied=False).start()

    harness.proxy.go_down()
    await harness.delete(POD, pod)

    await pool.reported_lost(pod)
    harness.proxy.come_back()
