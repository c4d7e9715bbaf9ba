"""Temporal's task rates are averages over 30 seconds, so each return to zero takes that long."""

import asyncio
import itertools

import pytest

from poolkeeper.api.kinds import POD
from poolkeeper.sandbox.observer import is_ending
from support.e2e.versioned import finish, registry, versioned_pool
from support.pools import timeline
from support.queues.journal import Journal
from support.queues.systems import TemporalWorkers
from support.telemetry import metric
from support.waiting import eventually

pytestmark = pytest.mark.extended


async def test_unversioned_workers_wake_stay_while_they_keep_up_and_stop_again(harness):
    system, journal = TemporalWorkers(harness.namespace), Journal(harness.folder)
    await registry(harness)
    pool = await harness.settled_pool(
        registryRef={"name": "temporal"},
        temporal={"versioning": False},
        template=system.template(),
        replicas=0,
        autoscale={"queues": [system.queue], "max": 2, "scaleDownAfter": "2s"},
    )
    ids = (f"{harness.namespace}-{n}" for n in itertools.count())

    async def run_job():
        folder, job, _ = journal.new_job()
        journal.finish(job)
        options = {"args": [folder, job], "id": next(ids), "task_queue": system.queue}
        assert await harness.temporal.execute_workflow("Job", **options) == 1

    await asyncio.gather(*(run_job() for _ in range(30)))
    await pool.count(POD, 2)
    # Each job is over before the next starts, so there is no backlog, for ten times the delay.
    for _ in range(80):
        await asyncio.gather(run_job(), asyncio.sleep(0.25))
    assert await metric(harness.operator, "jobs", state="waiting") == 0
    assert not any(map(is_ending, timeline(harness.pod_history)))

    await eventually(lambda: not harness.pod_history.current, 90)
    journal.assert_each_ran_once()


async def test_a_pinned_workflow_wakes_its_old_version_from_zero(harness):
    queue = f"{harness.namespace}-crew"
    policy = {"queues": [queue], "max": 1, "drainingMin": 0, "scaleDownAfter": "2s"}
    pool = await (await versioned_pool(harness, autoscale=policy)).routes("v1")
    order = await pool.pin_order()
    await pool.deploy("v2")
    await pool.has_versions(v1="Draining", v2="Current")
    await eventually(lambda: not harness.pod_history.current, 90)

    assert await finish(order) == ["v1", "v1"]
    assert await pool.size_of("v2") == 0
    assert await finish(await pool.start_order()) == ["v2", "v2"]
