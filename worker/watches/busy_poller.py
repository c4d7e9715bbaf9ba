"""Asking the busy sources about the pods that the plans name: one poller for each registry, and
one for each pool's probe. A poller lasts only while some plan has a use for it."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context
from functools import partial

from poolkeeper.activities import clock
from poolkeeper.activities.busy.cache import BusyCache, Target
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.polling import poll
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.busy.reports import SourceKind
from poolkeeper.plan.result import Plan
from poolkeeper.plan.view import Pool, View

_PROBE_SECONDS = 0.5
# A connection stays open between the steps of a rollout.
_LINGER_SECONDS = 10.0

_Channel = tuple[SourceKind, str, str]
"""A source, a namespace, and the name of a registry or of a probed pool."""


class BusyPoller:
    def __init__(self, cache: BusyCache, tasks: asyncio.TaskGroup) -> None:
        self._cache, self._tasks = cache, tasks
        self._readers: dict[_Channel, _Reader] = {}
        self._channels: dict[PoolRef, set[_Channel]] = {}

    def note_plan(self, view: View, plan: Plan) -> None:
        ref, wanted = view.ref, dict[_Channel, list[tuple[Target, float]]]()
        self._cache.keep_only(view, plan.asks)
        for ask in plan.asks:
            assert isinstance(view.pool, Pool)
            name = view.pool.registry_name if ask.source is SourceKind.REGISTRY else ref.name
            entry = Target(view, ask.cluster, ask.pod), ask.every.total_seconds()
            wanted.setdefault((ask.source, ref.namespace, name), []).append(entry)
        for channel in self._channels.pop(ref, set()) | wanted.keys():
            if channel not in self._readers:
                on_end = partial(self._readers.pop, channel)
                self._readers[channel] = _Reader(self._cache, channel, self._tasks, on_end)
            self._readers[channel].update(ref, wanted.get(channel, []))
        if wanted:
            self._channels[ref] = set(wanted)


class _Reader:
    def __init__(
        self,
        cache: BusyCache,
        channel: _Channel,
        tasks: asyncio.TaskGroup,
        on_end: Callable[[], object],
    ) -> None:
        self._cache, self._source, self._key = cache, channel[0], channel[1:]
        self._on_end = on_end
        self._wanted: dict[PoolRef, list[tuple[Target, float]]] = {}
        self._nudge, self._wanted_at = asyncio.Event(), clock.monotonic()
        self._shortest, self._round_at, self._wake_at = _PROBE_SECONDS, -math.inf, math.inf
        polling = poll(f"Asking {'/'.join(channel)}", self._ask_if_due, nudge=self._nudge)
        tasks.create_task(polling, context=Context())

    def update(self, ref: PoolRef, targets: list[tuple[Target, float]]) -> None:
        # The newest view comes first, since its registry and Secret are used for all.
        others = {other: wanted for other, wanted in self._wanted.items() if other != ref}
        self._wanted = {ref: targets} | others if targets else others
        self._wanted_at = clock.monotonic()
        if not targets or self._wake_at > min(at for _, at, _ in self._due_times(targets)):
            self._nudge.set()

    async def _ask_if_due(self) -> float:
        now, self._wake_at = clock.monotonic(), math.inf
        if not self._wanted:
            return await self._linger(self._wanted_at + _LINGER_SECONDS - now)
        due = [entry for targets in self._wanted.values() for entry in self._due_times(targets)]
        if (
            wait := max(min(at for _, at, _ in due), self._round_at + self._shortest / 2) - now
        ) > 0:
            self._wake_at = now + wait
            return wait
        # Pods that are nearly due join this round, so that rounds stay few and large.
        self._round_at, targets = now, [target for target, at, slack in due if at <= now + slack]
        await self._cache.ask(self._source, targets)
        if self._source is SourceKind.REGISTRY:
            with suppress(ExternalError):
                self._shortest = (await self._cache.sources.of(targets[0].view)).poll_seconds
        return 0

    def _due_times(
        self, targets: list[tuple[Target, float]]
    ) -> Iterator[tuple[Target, float, float]]:
        """When each pod is due, and how much sooner it may be asked along with others."""
        for target, every in targets:
            history = self._cache.history(self._source, target)
            due = history.asked_at + max(every, self._shortest)
            # A probe costs the same in any round, but a registry is paid for by the round.
            slack = max(self._shortest, every * 0.6 if self._source is SourceKind.REGISTRY else 0)
            yield target, due if history.is_current(target.pod) else -math.inf, slack

    async def _linger(self, seconds: float) -> float:
        if seconds <= 0:
            if self._source is SourceKind.REGISTRY:
                await self._cache.sources.close(self._key)
            if not self._wanted:
                self._on_end()
                raise asyncio.CancelledError  # A timeout could swallow `Task.cancel`.
        return max(seconds, 0)
