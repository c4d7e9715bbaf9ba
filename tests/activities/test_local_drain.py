"""Which drains begin in a local activity, and what that activity reports."""

import asyncio
from types import SimpleNamespace

import pytest

from poolkeeper.activities.deduplication import SignalDeduplicator
from poolkeeper.activities.observe import observe
from poolkeeper.activities.performing import begin_drain
from poolkeeper.activities.planning import Planning
from poolkeeper.plan.payloads import BatchInput, ObserveInput
from poolkeeper.plan.steps import REGISTRY_LANE
from support.model import REF, Model
from support.virtual_time import seconds, virtual_time  # noqa: F401


def cache_with_terminating_pods(count, **parts):
    model = Model(replicas=count).settle()
    for name in list(model.pods):
        model.set_pod(name, deletion_timestamp=model.now)
    return SimpleNamespace(cached=lambda _: model.view(), **parts)


@pytest.mark.parametrize(
    ("pods", "lanes", "begins_locally"),
    [
        (1, {}, True),
        (16, {}, True),
        (17, {}, False),
        (1, {"running": ["status"]}, False),
        (1, {"tried": ["an earlier drain"]}, False),
    ],
)
async def test_only_a_small_drain_in_a_workflow_at_rest_begins_locally(pods, lanes, begins_locally):
    cache = cache_with_terminating_pods(
        pods, deduplicator=SignalDeduplicator(), planning=Planning(), search_attributes=set()
    )
    first, *_ = (await observe(cache, ObserveInput(REF, **lanes))).agenda.batches
    assert (first.action, first.begins_locally) == ("drain_workers", begins_locally)


async def test_a_write_that_hangs_loses_neither_the_count_nor_the_event_of_the_others():
    drained, events = [], []

    async def drain(ref, record):
        if len(drained) == 2:
            await asyncio.Event().wait()
        drained.append(record.info.pod_name)
        return lambda: False

    async def create(kind, namespace, event):
        events.append(event["message"])

    cache = cache_with_terminating_pods(
        3,
        registry=lambda ref, name: SimpleNamespace(drain=drain),
        local=SimpleNamespace(client=SimpleNamespace(create=create)),
    )
    assert await begin_drain(cache, BatchInput(REF, REGISTRY_LANE)) == 2
    assert (events, seconds()) == ([f"Draining: {', '.join(sorted(drained))}"], 0.5)
