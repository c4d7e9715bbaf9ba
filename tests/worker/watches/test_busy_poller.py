import asyncio
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from poolkeeper.activities.busy.cache import BusyCache
from poolkeeper.activities.cache import clients
from poolkeeper.activities.cache.store import Listeners
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.seams import Process
from poolkeeper.plan.busy.reports import SourceKind
from poolkeeper.plan.result import Ask, Plan
from poolkeeper.worker.watches.busy_poller import BusyPoller
from support.model import START, Model
from support.virtual_time import seconds, sleep_until, virtual_time  # noqa: F401


class Source:
    poll_seconds, missed_for = 1.0, 60.0

    def __init__(self):
        self.listings, self.busy, self.error, self.closed_at = [], False, None, None

    async def list_processes(self, hosts):
        self.listings.append((seconds(), len(hosts)))
        if self.error:
            raise self.error
        return {host.name: [Process(self.busy, drained=not self.busy)] for host in hosts}

    async def close(self):
        self.closed_at = seconds()


@pytest.fixture
def rig(monkeypatch):
    source, changes = Source(), []
    driver = SimpleNamespace(processes=lambda _: source)
    monkeypatch.setattr(clients, "driver_of", lambda _: driver)
    cache = BusyCache(Listeners(lambda key: changes.append((seconds(), key[1]))), lambda _: None)
    poller = BusyPoller(cache, asyncio)

    def ask(view, every):
        pods = view.pods() if every is not None else ()
        asks = [Ask(SourceKind.REGISTRY, *where, timedelta(seconds=every)) for where in pods]
        poller.note_plan(view, Plan(START, asks=asks))

    return SimpleNamespace(source=source, changes=changes, cache=cache, ask=ask)


def view_of(name, **pod):
    model = Model(registry="celery").settle()
    model.set_pod(*model.alive(), **pod)
    view = model.view()
    return replace(view, ref=replace(view.ref, name=name))


async def test_pools_share_a_listing_and_only_a_change_wakes_them(rig):
    for name in ("a", "b"):
        rig.ask(view_of(name), 2)
    await sleep_until(3)
    rig.source.busy = True
    await sleep_until(7)
    assert rig.source.listings == [(0, 2), (2, 2), (4, 2), (6, 2)]
    assert sorted(rig.changes) == [(0, "a"), (0, "b"), (4, "a"), (4, "b")]


async def test_a_drain_is_asked_about_as_often_as_the_source_allows_and_then_not_at_all(rig):
    rig.ask(view := view_of("a"), 0)
    await sleep_until(2.5)
    rig.ask(view, None)
    await sleep_until(60)
    assert [at for at, _ in rig.source.listings] == [0, 1, 2]
    assert (rig.cache.cached(view), rig.source.closed_at) == ({}, 12.5)

    rig.ask(view, 0)
    await sleep_until(60.1)
    assert rig.cache.cached(view)


async def test_a_failure_is_unknown_at_once_and_a_problem_once_it_lasts(rig):
    rig.source.error = ExternalError("RegistryUnreachable", "no answer")
    rig.ask(view := view_of("a"), 2)
    for at, is_problem in ((1, False), (3, True)):
        await sleep_until(at)
        (report,) = rig.cache.cached(view).values()
        assert (report.state, report.source_failed) == ("Unknown", is_problem)


async def test_a_live_view_asks_again_before_a_pod_may_be_deleted(rig):
    rig.ask(view := view_of("a", drain_started=START), 30)
    await sleep_until(1)
    rig.source.busy = True
    assert [report.drained for report in rig.cache.cached(view).values()] == [True]
    assert [report.drained for report in (await rig.cache.live(view)).values()] == [False]
