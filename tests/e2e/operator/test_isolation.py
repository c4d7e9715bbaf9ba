"""An object of any size or shape affects at most the pool that uses it, and that pool says why."""

import json

import pytest

from poolkeeper.api import keys
from poolkeeper.api.kinds import CONFIG_MAP, WORKER_REGISTRY
from support.forking import poolkeeper_command
from support.pools import SETTINGS, Pool, entry, uid
from support.waiting import eventually

DEEP_POOL = """{
  "apiVersion": "poolkeeper.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": "deep"},
  "spec": {
    "template": {"spec": {"containers": [{"name": "worker", "image": "worker:v1"}]}},
    "resources": [{"name": "odd", "template": {"apiVersion": "v1", "kind": "ConfigMap", "x": %s}}]
  }
}"""


async def test_odd_objects_degrade_only_their_own_pools(harness):
    await harness.kubectl("create", "-f", "-", stdin=DEEP_POOL % ("[" * 1200 + "]" * 1200))
    await harness.create(WORKER_REGISTRY, "bad-url", spec={"redis": {"url": "redis://[::::]"}})
    neighbour = await harness.settled_pool("neighbour", resources=[entry()])
    # The API server's patterns take a no-break space for a letter, and the models' do not.
    unparsable = {"registryRef": {"name": "bad-url"}, "runner": {"labels": ["\u00a0linux"]}}
    dotted = {"apiVersion": "v1", "kind": "PodDisruptionBudget.policy"}
    pools = {
        "nested more than 100 levels": Pool(harness, "deep"),
        "spec.runner.labels.0 cannot be parsed": await harness.pool("unparsable", **unparsable),
        "no valid host or port": await harness.pool("unusable", registryRef={"name": "bad-url"}),
        "kind must be a bare name": await harness.pool("dotted", resources=[entry(body=dotted)]),
    }
    for cause, pool in pools.items():
        await pool.condition("Degraded", saying=[cause])

    # As JSON, this object is one watch event of six megabytes.
    settings = await harness.get(CONFIG_MAP, "neighbour-settings")
    await harness.patch(CONFIG_MAP, settings, {"data": {"large": "<" * 1_000_000}})
    await harness.delete(CONFIG_MAP, settings)
    assert (await harness.replaced(CONFIG_MAP, settings))["data"].keys() == SETTINGS["data"].keys()
    await neighbour.edit(replicas=2)
    await neighbour.ready()

    assert "deep" in await harness.poolkeeper("status", "-n", harness.namespace)
    assert "100 levels" in await harness.poolkeeper("doctor", "-n", harness.namespace, code=1)
    for pool in pools.values():
        await pool.delete()
    for pool in pools.values():
        await pool.deleted()


@pytest.mark.parametrize("registry_type", ["redis"])
async def test_an_unreadable_record_degrades_only_its_pool_and_goes_with_its_pod(harness):
    alpha, beta = await harness.pool("alpha", replicas=2), await harness.settled_pool("beta")
    (pod, _), external = await (await alpha.settled()).pods(), harness.external
    await harness.operator.stop()
    key = external.key(alpha.ref)
    record = json.loads(await external.redis.hget(key, uid(pod)))
    del record["state"]
    await external.redis.hset(key, uid(pod), json.dumps(record))
    await harness.operator.start()

    await alpha.condition("Degraded", reason="RecordUnreadable", saying=["state is missing"])
    await beta.edit(replicas=2)
    await beta.ready()
    await harness.kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false")
    await alpha.ready()

    async def only_running_pods_are_free():
        return set(await external.redis.zrange(f"{key}:free", 0, -1)) == set(
            map(uid, await alpha.pods())
        )

    await eventually(only_running_pods_are_free)
    assert not await external.redis.hexists(key, uid(pod))


async def test_an_unexpected_failure_shows_in_the_conditions_of_its_pool(harness):
    broken_scaling = """
        from poolkeeper.activities.clusters.client import KubeClient
        patch = KubeClient.patch
        async def patch_unless_scaling(client, kind, *rest, **named):
            assert kind.name != "Deployment", "canary"
            return await patch(client, kind, *rest, **named)
        KubeClient.patch = patch_unless_scaling
    """
    await harness.operator.start(command=poolkeeper_command(broken_scaling))
    pool = await harness.pool(drain={"timeout": "1h"})
    message = await pool.condition("Degraded", reason="InternalError")
    assert "unexpected AssertionError" in message and "canary" not in message

    # A deadline after the year 9999 overflows in the planner.
    async def first_pod():
        return next(iter(await pool.pods()), None)

    pod = await eventually(first_pod)
    await pool.in_state(pod, "Active")
    await pool.claim(pod)
    await pool.annotate(pod, keys.DRAIN_STARTED, "9999-12-31T23:59:59Z")
    await pool.condition("Degraded", saying=["unexpected OverflowError"])
    await harness.operator.kill()
    harness.operator.service.log.write_text(
        ""
    )  # The fixture would fail on the expected tracebacks.
