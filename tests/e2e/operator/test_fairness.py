"""More pools than may work at once, and pools that take long to plan."""

import asyncio

import pytest

from poolkeeper.api.kinds import CONFIG_MAP, POD, WORKER_REGISTRY
from poolkeeper.sandbox.node.names import IGNORE
from support.forking import poolkeeper_command
from support.waiting import eventually

POOLS = 10


@pytest.mark.parametrize("registry_type", ["redis"])
async def test_every_queued_pool_gets_a_slot_and_drains_continue_meanwhile(harness):
    settled = await harness.settled_pool()
    (pod,) = await settled.pods()
    await harness.patch(POD, pod, {"metadata": {"annotations": {IGNORE: "true"}}})

    held = harness.proxy.hold("patch", CONFIG_MAP.plural)
    queued = [await harness.pool(f"queued-{n}", replicas=0) for n in range(POOLS)]

    async def all_slots_are_taken():
        return held.fired >= 8

    await eventually(all_slots_are_taken)
    await harness.delete(POD, pod)
    await settled.in_state(pod, "Draining")
    held.lift()
    await asyncio.gather(*(pool.ready() for pool in queued))
    await harness.delete(POD, pod, grace_seconds=0)

    async def registry_has_every_finalizer():
        finalizers = (await harness.get(WORKER_REGISTRY, "external"))["metadata"]["finalizers"]
        return set(finalizers) == {pool.ref.finalizer for pool in (settled, *queued)}

    await eventually(registry_has_every_finalizer)


async def test_a_drain_in_a_pool_at_rest_waits_for_no_plan_of_the_whole_pool(harness, tmp_path):
    brake, stalled = tmp_path / "brake", tmp_path / "stalled"
    slow_planner = f"""
        import asyncio, pathlib
        from poolkeeper.activities.planning import Planning

        async def make(self, view, original=Planning._make):
            while pathlib.Path({str(brake)!r}).exists():
                pathlib.Path({str(stalled)!r}).touch()
                await asyncio.sleep(0.02)
            return await original(self, view)

        Planning._make = make
    """
    await harness.operator.start(command=poolkeeper_command(slow_planner))
    pool = await harness.settled_pool(replicas=2)
    dying, other = await pool.pods()
    await harness.patch(POD, dying, {"metadata": {"annotations": {IGNORE: "true"}}})

    brake.touch()
    await pool.claim(other)
    await eventually(stalled.exists)
    await harness.delete(POD, dying)
    await pool.in_state(dying, "Draining")

    brake.unlink()
    await harness.delete(POD, dying, grace_seconds=0)
    await pool.finish(other)
    await pool.settled()
