from contextlib import aclosing
from dataclasses import replace

import pytest
from aiohttp import web

from poolkeeper.activities.busy import pod_calls
from poolkeeper.api.drain import Endpoint
from poolkeeper.plan.view import Pod
from support.backends import fails
from support.model import START
from support.queues.endpoints import Endpoints

POD = Pod(name="p", uid="p", version="v1", created_at=START, started_at=START, address="127.0.0.1")


@pytest.fixture
async def endpoints():
    async with Endpoints() as endpoints:
        await endpoints.listen(POD.address)
        yield endpoints


async def call(pod, port, path="/busy"):
    calls = pod_calls.PodCalls()
    async with aclosing(calls):
        return await calls.call("GET", "team", pod, Endpoint(port=port, path=path), None)


async def test_a_port_is_found_by_number_or_by_name(endpoints):
    named = replace(POD, named_ports=(("metrics", endpoints.port),))
    assert await call(POD, endpoints.port, "/busy?a=1") == await call(named, "metrics") == b"0"
    await fails(call(named, "other"), "NotCalled", "no port named other")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"host_network": True}, "NotCalled"),
        ({"deletion_timestamp": START}, "NoAnswer"),
        ({"finished": True}, "NoAnswer"),
        ({"started_at": None}, "NoAnswer"),
        ({"address": ""}, "NoAnswer"),
    ],
)
async def test_only_an_address_that_a_live_pod_holds_is_called(endpoints, changes, reason):
    await fails(call(replace(POD, **changes), endpoints.port), reason)
    assert endpoints.calls == []


@pytest.mark.parametrize(
    ("reply", "reason", "saying"),
    [
        ({"status": 302, "headers": {"Location": "/canary"}}, "InvalidReply", "status 302"),
        ({"status": 500, "text": "canary", "reason": "canary"}, "InvalidReply", "status 500"),
        ({"body": b"0" * (5 * 2**20)}, "InvalidReply", "more than 4 MiB"),
    ],
)
async def test_a_bad_reply_is_named_and_not_followed(endpoints, reply, reason, saying):
    endpoints.replies[POD.address] = lambda: web.Response(**reply)
    await fails(call(POD, endpoints.port), reason, saying)
    assert len(endpoints.calls) == 1


async def test_a_pod_that_hangs_or_refuses_has_not_answered(endpoints, monkeypatch):
    monkeypatch.setattr(pod_calls, "_TIMEOUT_SECONDS", 0.1)
    endpoints.replies[POD.address] = None
    await fails(call(POD, endpoints.port), "NoAnswer", "timed out")
    monkeypatch.undo()
    await fails(call(replace(POD, address="127.0.0.2"), endpoints.port), "NotListening", "refused")
