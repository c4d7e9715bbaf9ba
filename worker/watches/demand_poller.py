"""Reading the queues that the plans follow, with one poller for each registry."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial

from poolkeeper.activities import clock
from poolkeeper.activities.cache.store import Key, Listeners
from poolkeeper.activities.demand.cache import DemandCache, Followed
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.polling import poll
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.autoscale.demand import Peer
from poolkeeper.plan.autoscale.follow import Follow
from poolkeeper.plan.autoscale.peers import peer_of
from poolkeeper.plan.result import Plan
from poolkeeper.plan.view import Pool, View


class DemandPoller:
    def __init__(self, cache: DemandCache, listeners: Listeners, tasks: asyncio.TaskGroup) -> None:
        self._cache, self._listeners, self._tasks = cache, listeners, tasks
        self._readers: dict[Key, _Reader] = {}
        self._registries: dict[PoolRef, Key] = {}
        self._shown: dict[PoolRef, tuple[Peer, tuple[Peer, ...]]] = {}

    def note_plan(self, view: View, plan: Plan) -> None:
        ref, pool = view.ref, view.pool
        self._tell_peers(view)
        if not (plan.complete or pool is None) and ref in self._registries:
            return  # An input is missing for now, and the readings will be needed again.
        entries = self._cache.follow(view, [r for r in plan.requests if isinstance(r, Follow)])
        key = (ref.namespace, pool.registry_name) if entries and isinstance(pool, Pool) else None
        if (before := self._registries.pop(ref, None)) and before != key:
            self._readers[before].update(view, [])
        if key:
            self._registries[ref] = key
            if key not in self._readers:
                on_end = partial(self._readers.pop, key)
                self._readers[key] = _Reader(self._cache, key, view, self._tasks, on_end)
            self._readers[key].update(view, entries)

    def _tell_peers(self, view: View) -> None:
        """A pool's share of the work depends on the pools that it shares the work with."""
        own = peer_of(view.pool, view.records) if isinstance(view.pool, Pool) else None
        before, earlier_peers = self._shown.pop(view.ref, (None, ()))
        if own:
            self._shown[view.ref] = own, view.peers
        for peer in (*earlier_peers, *view.peers) if own != before else ():
            self._listeners.pool_changed((view.ref.namespace, peer.name))


class _Reader:
    def __init__(
        self,
        cache: DemandCache,
        key: Key,
        view: View,
        tasks: asyncio.TaskGroup,
        on_end: Callable[[], object],
    ) -> None:
        self._cache, self._key, self._on_end = cache, key, on_end
        self._newest = view
        """The view whose registry and Secret are used for all."""
        self._entries: dict[PoolRef, list[Followed]] = {}
        self._nudge, self._interval, self._batch_size = asyncio.Event(), 1.0, 1
        polling = poll(f"Reading queues in {'/'.join(key)}", self._read_if_due, nudge=self._nudge)
        tasks.create_task(polling, context=Context())

    def update(self, view: View, entries: list[Followed]) -> None:
        self._entries.pop(view.ref, None)
        if entries:
            self._entries[view.ref], self._newest = entries, view
        if not entries or any(self._due_at(entry) < 0 for entry in entries):
            self._nudge.set()

    async def _read_if_due(self) -> float:
        if not self._entries:
            await self._cache.sources.close(self._key)
            if not self._entries:
                self._on_end()
                raise asyncio.CancelledError
        entries = sorted((e for group in self._entries.values() for e in group), key=self._due_at)
        if (wait := self._due_at(entries[0]) - clock.monotonic()) > 0:
            return min(wait, self._interval)
        with suppress(ExternalError):  # The read fails in the same way, and reports it.
            source = await self._cache.sources.of(self._newest)
            self._interval, self._batch_size = source.poll_seconds, source.batch_size
        # Queues that are nearly due join this round, so that rounds stay few and large.
        soon = clock.monotonic() + self._interval / 2
        due = [entry for entry in entries if self._due_at(entry) <= soon]
        await self._cache.read(self._newest, due[: self._batch_size])
        return 0

    def _due_at(self, entry: Followed) -> float:
        return entry.read_at + max(self._interval, entry.follow.every.total_seconds())
