"""However a pool is deleted, its work finishes and its workers leave the registry."""

import pytest
from temporalio.client import WorkflowExecutionStatus

from poolkeeper.api import keys
from poolkeeper.api.kinds import (
    CONFIG_MAP,
    CONTROLLER_REVISION,
    DEPLOYMENT,
    NAMESPACE,
    POD,
    REPLICA_SET,
    WORKER,
    WORKER_POOL,
)
from support.pools import entry, names, uid
from support.waiting import eventually

EVERYTHING = (WORKER, POD, REPLICA_SET, DEPLOYMENT, CONTROLLER_REVISION, CONFIG_MAP)


async def workflow_completes(pool):
    async def check():
        return (await pool.workflow.describe()).status == WorkflowExecutionStatus.COMPLETED

    await eventually(check)


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
async def test_deletion_waits_for_busy_workers_and_then_leaves_nothing(harness, propagation):
    pool = await harness.settled_pool(replicas=3, resources=[entry()])
    busy = (await pool.pods())[:2]
    await pool.claim(*busy)

    await pool.delete(propagation)

    await pool.has_exactly(busy)
    await pool.draining(2)
    await pool.condition("Progressing", reason="Deleting", saying=["2 busy workers"])
    settings = await harness.get(CONFIG_MAP, "crew-settings")
    await harness.delete(CONFIG_MAP, settings)
    await harness.replaced(CONFIG_MAP, settings)

    await pool.finish(*busy)
    await pool.deleted()
    assert [await pool.owned(kind) for kind in (WORKER, DEPLOYMENT, CONFIG_MAP)] == [[], [], []]
    for kind in EVERYTHING:
        await pool.count(kind, 0)
    await workflow_completes(pool)


@pytest.mark.parametrize(
    ("registry_type", "operator_is_up"),
    [("workers", True), ("redis", False)],
    ids=["seen", "finalizer stripped, on Valkey"],
)
async def test_orphaning_deregisters_every_worker_and_a_new_pool_adopts_them(
    harness, operator_is_up
):
    pool = await harness.settled_pool(replicas=3, resources=[entry()])
    pods = await pool.pods()
    await pool.make_unready(pods[0])
    await pool.claim(pods[1])

    if not operator_is_up:
        await harness.operator.stop()
        await pool.strip_finalizers()
    await pool.delete("Orphan")
    await pool.deleted()
    if not operator_is_up:
        await harness.operator.start()

    await pool.count(WORKER, 0)
    await workflow_completes(pool)
    await pool.has_exactly(pods)
    if harness.external:
        await pool.reported_lost(pods[1])

    await pool.create(replicas=3, resources=[entry()])
    await pool.in_state(pods[1], "Active")
    await pool.condition("Ready", "False", "WaitingForPods")
    await pool.has_exactly(pods)

    # The earlier orphaning does not apply to this deletion.
    await pool.delete()
    await pool.deleted()
    await pool.count(POD, 0)


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
async def test_a_pool_whose_finalizer_was_stripped_leaves_no_worker(harness, busy):
    pool = await harness.settled_pool(replicas=3)
    pods = await pool.pods()
    await pool.make_unready(pods[0])
    if busy:
        await pool.claim(pods[1])
    await harness.operator.kill()
    await pool.strip_finalizers()
    await pool.delete()
    await pool.deleted()

    await harness.operator.start()

    await pool.count(WORKER, 0)
    await workflow_completes(pool)
    if busy:
        await pool.has_exactly(pods)
        parent = await harness.get(CONFIG_MAP, pool.ref.parent)
        assert parent["data"] == {keys.ORPHANED: "true"}
        await harness.delete(CONFIG_MAP, parent)
        harness.may_delete_busy |= names(pods)
    for kind in EVERYTHING:
        await pool.count(kind, 0)


async def test_a_recreated_pool_is_untouched_by_a_late_signal_and_by_a_stale_view_of_the_old_one(
    harness,
):
    pool = await harness.settled_pool(replicas=2, resources=[entry()])
    await pool.delete()
    await pool.deleted()
    await workflow_completes(pool)

    without_it = await harness.kube.request("GET", WORKER_POOL.path(harness.namespace))
    await (await pool.create(replicas=2, resources=[entry()])).settled()

    async def identities():
        return await pool.owned(WORKER), [
            {uid(o) for o in await pool.owned(k)} for k in EVERYTHING[1:]
        ]

    before = await identities()
    await harness.operator.stop()
    writes, calls = len(harness.proxy.writes()), len(harness.proxy.calls)

    harness.proxy.freeze("workerpools", without_it)
    await harness.operator.start()
    await pool.workflow.signal("reconcile", "the pool is gone")

    def live_checks():
        return [
            c for c in harness.proxy.calls[calls:] if (c.verb, c.plural) == ("get", "workerpools")
        ]

    await eventually(lambda: len(live_checks()) >= 3)
    assert harness.proxy.writes()[writes:] == []
    assert await identities() == before


async def test_deleting_the_namespace_is_not_blocked(harness):
    pool = await harness.settled_pool(replicas=2, resources=[entry()])
    pods = await pool.pods()
    await pool.claim(*pods)
    harness.may_delete_busy |= names(pods)

    await harness.kubectl("delete", "namespace", harness.namespace, "--wait=false")

    await pool.deleted()

    async def is_deleted():
        return await harness.kube.get(NAMESPACE, None, harness.namespace) is None

    await eventually(is_deleted)
