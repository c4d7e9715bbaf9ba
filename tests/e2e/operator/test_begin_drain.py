"""A terminating pod's worker is drained by a local activity, unless that write is slow or fails."""

import json

import pytest

from poolkeeper.api.kinds import POD
from poolkeeper.sandbox.node.names import IGNORE
from support.forking import poolkeeper_command
from support.histories import record
from support.waiting import eventually


def local_drains(events):
    """How many workers each `begin_drain` has drained."""
    markers = [e.marker_recorded_event_attributes.details for e in events]
    return [
        json.loads(marker["result"].payloads[0].data)
        for marker in markers
        if "data" in marker and b'"begin_drain"' in marker["data"].payloads[0].data
    ]


@pytest.mark.parametrize(("write", "drained_locally"), [("quick", 1), ("slow", 0), ("refused", 0)])
async def test_a_drain_begins_locally_and_its_activity_follows(harness, write, drained_locally):
    # A loaded machine may make any write slow.
    patient = "from poolkeeper.activities import performing; performing._LOCAL_SECONDS = 5"
    await harness.operator.start(command=poolkeeper_command("" if write == "slow" else patient))
    pool = await harness.settled_pool(replicas=2)
    pod, _ = await pool.pods()
    await pool.annotate(pod, IGNORE, "true")

    async def is_at_rest():
        state = await pool.workflow.query("state")
        return not (state["running"] or state["planned"])

    await eventually(is_at_rest)
    if write == "slow":
        harness.proxy.hold("patch", "workers", times=1)
    elif write == "refused":
        harness.proxy.fail("patch", "workers", times=1)

    await harness.delete(POD, pod)

    await pool.draining(1)
    await eventually(is_at_rest)
    events = (await pool.workflow.fetch_history()).events
    assert local_drains(events) == [drained_locally]
    scheduled = [e.activity_task_scheduled_event_attributes.activity_type.name for e in events]
    assert scheduled.count("drain_workers") == 1
    if drained_locally:
        await record(pool.workflow, "-drain")
    await pool.annotate(pod, IGNORE, None)
