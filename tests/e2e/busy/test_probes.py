import json

import pytest

from poolkeeper.api import keys
from poolkeeper.api.kinds import EVENT, POD
from support.pools import names
from support.queues.endpoints import Endpoints
from support.queues.pools import workers_shown
from support.waiting import eventually


@pytest.fixture
async def endpoints():
    async with Endpoints() as endpoints:
        yield endpoints


async def probed_pool(harness, endpoints, replicas, **drain):
    drain |= {"busyProbe": {"port": endpoints.port, "path": "/busy"}}
    pool = await (await harness.pool(replicas=replicas, drain=drain)).ready()
    pods = await pool.pods()
    await endpoints.listen(*map(address, pods))

    async def has_answered():
        return (await pool.status()).get("busy", {}).get("answered")

    await eventually(has_answered)
    return await pool.settled(), pods


def address(pod):
    return pod["status"]["podIP"]


async def test_a_probe_and_claims_both_keep_a_pod_and_nonsense_is_never_idle(harness, endpoints):
    pool, (claimed, odd, busy, _) = await probed_pool(harness, endpoints, 4)
    await pool.claim(claimed)
    endpoints.replies |= {address(odd): "<h1>canary</h1>", address(busy): "2"}
    here = f"--namespace={harness.namespace}"
    asked = json.loads(await harness.poolkeeper("status", "crew", here, "--ask", "-ojson"))
    assert [worker["busy"] for worker in asked["workers"]] == ["Idle", "Unknown", "Busy", "Idle"]

    await pool.edit(replicas=3)
    await pool.has_exactly([claimed, odd, busy])
    await pool.edit(replicas=0)
    unknown, *_ = await workers_shown(pool, "Unknown", "Idle", "Busy")
    assert unknown["reason"] == "InvalidReply"
    await pool.condition("Progressing", saying=["2 busy workers", "neither a number"])
    assert "Unknown: the probe answered with" in await harness.poolkeeper("status", "crew", here)
    _, metrics = await harness.operator.probe("/metrics")
    shown = [line for line in metrics.splitlines() if line.startswith("poolkeeper_workers_")]
    assert {line.partition("{")[0]: line[-3:] for line in shown} == {
        "poolkeeper_workers_busy": "2.0",
        "poolkeeper_workers_desired": "0.0",
        "poolkeeper_workers_idle": "0.0",
        "poolkeeper_workers_unknown": "1.0",
    }
    events = await harness.kube.items(EVENT, harness.namespace)
    assert "canary" not in json.dumps([await pool.get(), events, harness.operator.log])

    endpoints.replies.clear()
    await pool.has_exactly([claimed])
    await pool.finish(claimed)
    await pool.count(POD, 0)


async def test_an_idle_pod_stays_until_its_stop_endpoint_has_answered(harness, endpoints):
    stop = {"port": endpoints.port, "path": "/stop"}
    pool, pods = await probed_pool(harness, endpoints, 2, stopIntake=stop)
    endpoints.stop_status = 503
    await pool.edit(replicas=1)
    await pool.condition("Degraded", reason="StopIntakeFailing", saying=["status 503"])
    await eventually(lambda: len(endpoints.posts()) > 4)
    assert names(await pool.pods()) == names(pods)

    endpoints.stop_status = 204
    (kept,) = await pool.count(POD, 1)
    assert address(kept) not in endpoints.posts()
    await pool.settled()


async def test_at_rest_no_pod_is_asked_and_protection_costs_one_write(harness, endpoints):
    await harness.operator.start("--resync=200ms", "--log-level=debug")
    pool, (pod,) = await probed_pool(harness, endpoints, 1)
    await harness.operator.resyncs(2)
    endpoints.calls.clear()
    await harness.operator.resyncs(12)
    assert endpoints.calls == []

    endpoints.replies[address(pod)] = "1"
    await pool.edit(drain=(await pool.get())["spec"]["drain"] | {"protectBusy": True})

    async def is_protected():
        return keys.BUSY in (await pool.pods())[0]["metadata"]["labels"]

    await eventually(is_protected)
    await pool.settled()
    before = len(harness.proxy.writes()), await pool.history_length()
    for reply in ("0", "1", "0"):
        endpoints.replies[address(pod)] = reply
        endpoints.calls.clear()
        await eventually(lambda: endpoints.calls)
    assert (len(harness.proxy.writes()), await pool.history_length()) == before


async def test_a_scale_down_does_not_choose_by_old_answers(harness, endpoints):
    """A pool that protects its busy pods already has an answer for each, up to 2 seconds old."""
    pool, pods = await probed_pool(harness, endpoints, 2, protectBusy=True)
    newest = max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])
    endpoints.calls.clear()
    await eventually(lambda: len(endpoints.calls) >= len(pods), every=0.01)
    endpoints.replies[address(newest)] = "1"
    await pool.edit(replicas=1)
    await pool.has_exactly([newest])
