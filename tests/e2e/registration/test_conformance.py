"""Each external registry takes its workers through the same lifecycle."""

import json

import pytest

from poolkeeper.api.kinds import POD, SECRET, WORKER, WORKER_REGISTRY
from support.external.pools import REGISTRY
from support.pools import names, uid
from support.proxy.tcp import CANARY
from support.waiting import eventually


async def serving(pool, n):
    """Wait until the pool has `n` pods, and the registry their workers and no other."""

    async def check():
        pods, workers = await pool.owned(POD), await pool.owned(WORKER)
        assert len(pods) == n and names(workers) == set(map(uid, pods))
        assert {worker["spec"]["state"] for worker in workers} == {"Active"}
        return pods

    await pool.ready()
    return await eventually(check)


@pytest.mark.parametrize(
    ("registry_type", "lifecycle"),
    [("redis", "Service"), ("http", "Service"), ("github", "OneShot")],
)
async def test_the_registry_follows_the_pods_and_no_work_is_killed(
    harness, registry_type, lifecycle
):
    pool = await harness.pool(replicas=4, lifecycle=lifecycle)
    dead, *_ = await serving(pool, 4)

    # A dead pod's worker is deregistered, and a new worker replaces it.
    await harness.delete(POD, dead, grace_seconds=0)
    await pool.in_state(dead, None)
    pods = await serving(pool, 4)

    # A scale-down removes the idle workers, and waits for the busy ones.
    first, second = busy = pods[1:3]
    await pool.claim(*busy)
    await pool.edit(replicas=0)
    await pool.has_exactly(busy)
    await pool.count(WORKER, 2)
    await pool.condition("Progressing", reason="WaitingForBusyWorkers")
    for pod in pods:
        await pool.refuses_claims(pod)
    await pool.finish(first)
    await pool.has_exactly([second])

    # A deletion also waits for the busy workers, and then leaves nothing.
    await pool.delete()
    await pool.condition("Progressing", reason="Deleting")
    await pool.finish(second)
    await pool.deleted()
    assert await pool.owned(WORKER) == []
    await pool.count(POD, 0)
    await pool.count(SECRET, 0)
    assert await harness.external.leftovers(pool.ref) == []

    async def have_no_finalizers():
        referenced = [await harness.get(kind, REGISTRY) for kind in (WORKER_REGISTRY, SECRET)]
        return not any(obj["metadata"].get("finalizers") for obj in referenced)

    await eventually(have_no_finalizers)


@pytest.mark.parametrize("registry_type", ["redis"])
async def test_a_one_shot_pod_does_one_job_and_is_replaced(harness):
    pool = await harness.pool(lifecycle="OneShot")
    seen = set()
    for _ in range(2):
        (pod,) = await serving(pool, 1)
        assert seen.isdisjoint(names([pod]))
        seen |= names([pod])
        await pool.claim(pod)
        await pool.refuses_claims(pod)
        await pool.finish(pod)
        await pool.refuses_claims(pod)
        await pool.in_state(pod, None)
        await eventually(lambda pod=pod: uid(pod) not in harness.pod_history.current)
    await serving(pool, 1)
    assert len(harness.pod_history.states) == 3


@pytest.mark.parametrize(
    ("registry_type", "lifecycle"),
    [("redis", "Service"), ("github", "OneShot")],
)
async def test_a_faulty_registry_shows_and_never_looks_empty_or_idle(harness, lifecycle):
    pool = await harness.pool(replicas=3, lifecycle=lifecycle)
    busy, idle, dead = await serving(pool, 3)
    await pool.claim(busy)
    workers, messages, fault = await pool.owned(WORKER), [""], None

    for answer, reason in harness.external.faults.values():
        earlier, fault = fault, harness.external.proxy.fail(answer)
        if earlier:
            earlier.lift()
        else:
            await pool.edit(replicas=0)
            await harness.delete(POD, dead, grace_seconds=0)

        async def shows(reason=reason, fault=fault):
            message = await pool.condition("Degraded", reason=reason)
            return fault.fired and message != messages[-1] and message

        messages.append(await eventually(shows))
        assert names(await pool.pods()) >= names([busy, idle])
        assert await pool.owned(WORKER) == workers

    fault.lift()
    await pool.has_exactly([busy])
    await pool.count(WORKER, 1)
    await pool.condition("Degraded", "False")
    told = json.dumps([messages, await pool.status()]) + harness.operator.log
    assert not any(secret in told for secret in (CANARY, *harness.external.secret.values()))


@pytest.mark.parametrize(
    ("registry_type", "lifecycle"), [("redis", "Service"), ("github", "OneShot")]
)
async def test_a_second_name_for_the_same_registry_costs_no_worker(harness, lifecycle):
    pool = await harness.pool(replicas=2, lifecycle=lifecycle)
    pods = await serving(pool, 2)
    await pool.claim(pods[0])
    workers = await pool.owned(WORKER)

    await harness.create(
        WORKER_REGISTRY, "duplicate", spec=(await harness.get(WORKER_REGISTRY, REGISTRY))["spec"]
    )
    await pool.edit(replicas=3)
    await serving(pool, 3)
    await pool.settled()

    now = await pool.owned(WORKER)
    assert all(worker in now for worker in workers)
    await pool.finish(pods[0])
    await pool.delete()
    await pool.deleted()
    assert await harness.external.leftovers(pool.ref) == []
