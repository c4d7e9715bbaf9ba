import pytest

from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import keys
from poolkeeper.api.kinds import POD, WORKER_REGISTRY
from support.e2e.versioned import registry
from support.pools import names
from support.queues.journal import Journal
from support.queues.pools import workers_shown
from support.queues.systems import TemporalWorkers
from support.waiting import eventually


@pytest.mark.parametrize("versioning", [True, False], ids=["versioned", "unversioned"])
async def test_a_long_activity_finishes_on_its_first_attempt(harness, versioning):
    system, journal = TemporalWorkers(harness.namespace), Journal(harness.folder)
    await registry(harness)
    spec = {"registryRef": {"name": "temporal"}, "temporal": {"versioning": versioning}}
    pool = await harness.settled_pool(replicas=3, template=system.template(), **spec)
    folder, job, _ = journal.new_job()
    workflow = await harness.temporal.start_workflow(
        "Job", args=[folder, job], id=harness.namespace, task_queue=system.queue
    )
    busy = (await eventually(journal.running))[job]
    here = f"--namespace={harness.namespace}"

    async def heartbeats_show_it():
        return "Busy" in await harness.poolkeeper("status", "crew", here, "--ask")

    await eventually(heartbeats_show_it, every=1)
    await pool.edit(replicas=1)
    assert names(await pool.count(POD, 1)) == {busy}

    await harness.poolkeeper("drain", busy, here, "--no-wait")
    await workers_shown(pool, "Busy")
    await pool.count(POD, 2)
    await pool.ready()
    journal.finish(job)
    assert await workflow.result() == 1
    (replacement,) = await pool.count(POD, 1)
    assert busy not in names([replacement])

    async def is_guarded_as_at_first():
        return (keys.KEEP in (await pool.pods())[0]["metadata"]["labels"]) is not versioning

    await eventually(is_guarded_as_at_first)
    with pytest.raises(KubeError, match=r"temporal\.versioning cannot change"):
        await pool.edit(temporal={"versioning": not versioning})
    if not versioning:
        await pool.edit(template=system.template("v2"))
        await pool.settled()
        assert names(await pool.pods()).isdisjoint(names([replacement]))
        await pool.delete()
        await pool.deleted()
        assert "finalizers" not in (await harness.get(WORKER_REGISTRY, "temporal"))["metadata"]
