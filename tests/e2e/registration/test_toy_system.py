"""A new worker system takes one folder and one row, and no change to shared code."""

import asyncio
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import toy_system
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import manifests
from poolkeeper.api.kinds import POD, WORKER_REGISTRY
from support.pools import uid
from support.waiting import eventually
from toy_system.driver import SCHEMA

pytestmark = pytest.mark.extended


def with_toy_row(code):
    """A new interpreter, because the row must be added before the WorkerRegistry model is built."""
    add_row = (
        f"import sys; sys.path.append({str(Path(toy_system.__file__).parents[1])!r})\n"
        "import toy_system\n"
        "from poolkeeper.api.systems import SYSTEMS\n"
        "SYSTEMS['toy'] = toy_system.ROW\n"
    )
    return [sys.executable, "-P", "-c", add_row + code]


@pytest.fixture
def sql(tmp_path):
    """Runs a statement in the toy's file, as its scheduler would."""
    with closing(sqlite3.connect(tmp_path / "toy.db", isolation_level=None)) as database:
        database.execute(SCHEMA)
        yield lambda statement, *values: database.execute(statement, values).fetchall()


@pytest.fixture
async def toy_registry(harness, tmp_path, sql):
    """Creates a WorkerRegistry of the toy's type, and afterwards restores the usual CRD."""

    async def is_accepted():
        try:
            await harness.create(
                WORKER_REGISTRY, "toy", spec={"toy": {"path": f"{tmp_path}/toy.db"}}
            )
        except KubeError as error:
            assert 'unknown field "spec.toy"' in str(error)
            return False
        return True

    async def remove_registry():
        if found := await harness.get(WORKER_REGISTRY, "toy"):
            await harness.patch(WORKER_REGISTRY, found, {"metadata": {"finalizers": []}})
            await harness.delete(WORKER_REGISTRY, found)

    async def is_refused():
        await remove_registry()
        return not await is_accepted()

    generate = "import json, poolkeeper.api.manifests as m; print(json.dumps(m.crds()))"
    crds = json.loads(await harness.command(*with_toy_row(generate)))
    await asyncio.to_thread(harness.cluster.apply, crds)
    try:
        await eventually(is_accepted)
        yield {"name": "toy"}
    finally:
        if harness.operator.service:
            await harness.operator.kill()
        await remove_registry()
        await asyncio.to_thread(harness.cluster.apply, manifests.crds())
        await eventually(is_refused)


async def test_a_toy_system_keeps_a_busy_worker_and_leaves_no_record(harness, toy_registry, sql):
    def states():
        return dict(sql("SELECT id, json_extract(entry, '$.state') FROM workers"))

    await harness.operator.start(command=with_toy_row("from poolkeeper.cli.main import app; app()"))
    pool = await harness.settled_pool(replicas=2, registryRef=toy_registry)
    busy, idle = await pool.pods()
    assert states() == {uid(busy): "Active", uid(idle): "Active"}

    claim = """UPDATE workers SET busy = TRUE, revision = revision + 1
               WHERE id = ? AND json_extract(entry, '$.state') = 'Active' RETURNING id"""
    assert sql(claim, uid(busy))
    await pool.edit(replicas=0)
    await pool.condition("Progressing", reason="WaitingForBusyWorkers")
    await eventually(lambda: states() == {uid(busy): "Draining"})
    await pool.has_exactly([busy])
    assert await pool.pods(), "the busy worker's pod is terminating"

    await pool.delete()
    await pool.condition("Progressing", reason="Deleting")
    sql("UPDATE workers SET busy = FALSE, revision = revision + 1")
    await pool.deleted()
    assert states() == {}
    await pool.count(POD, 0)
