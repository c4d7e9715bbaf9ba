import asyncio
from types import SimpleNamespace

import pytest

from poolkeeper.activities import performing
from poolkeeper.activities.deduplication import SignalDeduplicator
from poolkeeper.activities.errors import ExternalError
from poolkeeper.plan.payloads import BatchInput
from poolkeeper.plan.steps import REGISTRY_LANE, Action
from support.model import REF, Model


async def test_an_event_that_hangs_does_not_hold_its_activity_and_is_still_written():
    answered = asyncio.Event()
    event = asyncio.create_task(answered.wait())

    await performing._finish_in_background([event])

    assert not event.done()
    answered.set()
    assert await event


async def hang(batch):
    await asyncio.Event().wait()


async def fail(batch):
    batch.errors.append(ExternalError("Refused", "a webhook said no"))


async def crash(batch):
    raise ValueError("a bug")


@pytest.mark.parametrize(
    ("deregister", "logged"), [(hang, ""), (fail, "a webhook said no"), (crash, "a bug")]
)
async def test_a_large_pool_is_drained_whatever_becomes_of_its_deregistrations(
    monkeypatch, caplog, deregister, logged
):
    drains = asyncio.Queue()

    async def slow_batch(run):
        return len([await drains.get() for _ in range(3)])

    monkeypatch.setitem(performing._FAST_PATHS, Action.DRAIN_WORKERS, drains.put)
    monkeypatch.setitem(performing._FAST_PATHS, Action.DEREGISTER_WORKERS, deregister)
    monkeypatch.setattr(performing._ActivityRun, "perform", slow_batch)
    monkeypatch.setattr(performing, "is_large", lambda view: True)
    request = SimpleNamespace(pool="crew", lane=REGISTRY_LANE, batch=None)
    cache = SimpleNamespace(cached=lambda ref: None)

    async with asyncio.timeout(30):
        assert await performing.perform(cache, Action.REGISTER_WORKERS, request) == 3
    assert logged in caplog.text


@pytest.mark.parametrize(
    ("action", "lanes", "overlap"),
    [
        (Action.CREATE_PODS, ("cluster/local", "cluster/local"), False),
        (Action.CHOOSE_PODS, ("cluster/local", "cluster/local"), False),
        (Action.CREATE_PODS, ("cluster/local", "cluster/east"), True),
        (Action.DRAIN_WORKERS, (REGISTRY_LANE, REGISTRY_LANE), True),
    ],
)
async def test_an_activity_of_a_replaced_run_never_creates_or_marks_pods_beside_the_new_runs(
    monkeypatch, action, lanes, overlap
):
    steps = []

    async def effect(batch):
        steps.append("read")
        await asyncio.sleep(0)
        steps.append("write")

    monkeypatch.setitem(performing._EFFECTS, action, effect)
    model = Model()
    cache = SimpleNamespace(cached=lambda ref: model.view(), deduplicator=SignalDeduplicator())

    await asyncio.gather(*(performing.perform(cache, action, BatchInput(REF, n)) for n in lanes))

    assert (steps[:2] == ["read", "read"]) is overlap
