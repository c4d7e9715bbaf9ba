"""The programs in examples/, as their guides run them."""

import asyncio
import os
import re
import shutil
import sys
from pathlib import Path

import psutil
import pytest
from temporalio.api.enums.v1 import EventType, PendingActivityState

from poolkeeper.api.kinds import CONFIG_MAP, POD, SECRET, WORKER
from poolkeeper.sandbox.node import hostnames
from support.external.registries import EXAMPLES, ExternalRedis
from support.pools import Pool, process_of, uid
from support.queues.pools import workers_shown
from support.queues.systems import Broker
from support.waiting import eventually

pytestmark = pytest.mark.extended


async def test_the_redis_scheduler_runs_a_lost_job_again(harness, dead_port):
    stack = harness.stack
    shutil.copy(EXAMPLES / "redis/workers.lua", harness.folder)
    for name in ("pool.yaml", "scheduler.py"):
        # Other sandboxes on this machine give their pods the same addresses.
        text = (EXAMPLES / "redis" / name).read_text().replace("7070", str(dead_port))
        (harness.folder / name).write_text(text.replace("redis://valkey:6379/0", stack.valkey_url))
    await harness.create(SECRET, "valkey", stringData={"password": stack.valkey_password})
    await harness.kubectl("apply", "-f", harness.folder / "pool.yaml")
    await harness.operator.start()
    pool = await Pool(harness, "render").ready()

    async with ExternalRedis(stack.valkey_url, stack.valkey_password) as external:
        scheduler = (sys.executable, harness.folder / "scheduler.py", external.key(pool.ref))
        running = asyncio.create_task(harness.command(*scheduler, "film:3"))

        async def at_work():
            busy = {name for name, w in (await external.workers(pool.ref)).items() if w["claims"]}
            return [pod for pod in await pool.pods() if uid(pod) in busy and is_connected(pod)]

        (pod,) = await eventually(at_work)
        await harness.delete(POD, pod)
        output = await running

        assert f"film:3 was lost with {pod['metadata']['name']}" in output
        assert output.endswith("film:3 is done\n")
        assert not any(worker["claims"] for worker in (await external.workers(pool.ref)).values())


def is_connected(pod):
    process = process_of(pod)
    return process and any(c.raddr for c in psutil.Process(process).net_connections())


async def test_the_queue_consumer_finishes_its_job_when_its_pool_is_deleted(harness):
    stack = harness.stack
    program = (EXAMPLES / "queue/consumer.py").read_text()
    await harness.create(CONFIG_MAP, "consumer", data={"consumer.py": program})
    access = {"VALKEY_URL": stack.valkey_url, "VALKEY_PASSWORD": stack.valkey_password}
    await harness.create(SECRET, "queue", stringData=access)
    await harness.kubectl("apply", "-f", EXAMPLES / "queue/pool.yaml")
    await harness.operator.start()
    pool = Pool(harness, "consumers")

    async with ExternalRedis(stack.valkey_url, stack.valkey_password) as external:
        await external.redis.rpush("jobs", "film:3")

        async def is_claimed():
            return any(worker["spec"]["claims"] for worker in await pool.owned(WORKER))

        await eventually(is_claimed)
        await pool.delete()
        await pool.deleted()

        assert await external.redis.keys("jobs*") == ["jobs:done"]
        assert await external.redis.lrange("jobs:done", 0, -1) == ["film:3"]


@pytest.mark.parametrize(
    ("guide", "example"),
    [("celery", "celery"), ("sidekiq", "sidekiq"), ("rq", "rq"), ("probes", "probe")],
)
async def test_a_job_outlives_a_scale_down(harness, dead_port, guide, example):
    if example == "sidekiq" and not (shutil.which("sidekiq") and shutil.which("ruby")):
        pytest.skip("needs sidekiq and ruby on PATH")
    if example != "probe":
        skip_without_hostnames()
    broker = Broker.valkey(harness.stack)

    output = await try_guide(harness, guide, example, dead_port, VALKEY_URL=broker.url)
    assert output.endswith("started\nfilm\n")

    with broker.redis() as redis:

        async def is_done():
            return redis.exists("done")

        await scale_to_zero(Pool(harness, example), is_done)
        assert redis.lrange("done", 0, -1) == [b"film"]
        assert not redis.exists("started"), "the job started again"


async def test_an_unversioned_workers_activity_outlives_a_scale_down(harness, dead_port):
    skip_without_hostnames()
    await try_guide(harness, "temporal-unversioned", "temporal-unversioned", dead_port)
    workflow = harness.temporal.get_workflow_handle("report-1")

    async def pending():
        return list((await workflow.describe()).raw_description.pending_activities)

    async def has_started():
        return any(
            activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
            for activity in await pending()
        )

    async def is_done():
        return not await pending()

    await eventually(has_started)
    await scale_to_zero(Pool(harness, "reports"), is_done)

    results = [
        event.activity_task_completed_event_attributes.result.payloads[0].data
        async for event in workflow.fetch_history_events()
        if event.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED
    ]
    assert results == [b'"finished on attempt 1"']


def skip_without_hostnames():
    if not hostnames.supported():
        pytest.skip("needs namespaces, to give each pod its hostname")


async def try_guide(harness, guide, example, port, **env):
    """Run the guide's first block of commands, which creates the pool and starts a job."""
    folder = harness.folder / "examples" / example
    folder.mkdir(parents=True)
    for file in filter(Path.is_file, (EXAMPLES / example).iterdir()):
        # Other sandboxes on this machine give their pods the same addresses.
        (folder / file.name).write_text(file.read_text().replace("8080", str(port)))
    page = (EXAMPLES.parent / "docs/guides" / f"{guide}.md").read_text()
    commands = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
    prelude = f'cd "$1"; kubectl() {{ command kubectl --namespace={harness.namespace} "$@"; }}'
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), harness.stack.env()["PATH"]])

    await harness.operator.start()
    script = f"set -eo pipefail; {prelude}\n{commands}"
    return await harness.command("bash", "-c", script, "guide", harness.folder, env=env)


async def scale_to_zero(pool, is_done):
    """The examples' workers also finish a job on SIGTERM, so check that none got one early."""
    await pool.edit(replicas=0)
    (busy,) = await workers_shown(pool, "Busy")

    async def is_deleted():
        pod = await pool.harness.get(POD, busy["pod"])
        return pod is None or "deletionTimestamp" in pod["metadata"]

    await eventually(is_deleted, timeout=60)
    assert await is_done()
    await pool.count(POD, 0)
