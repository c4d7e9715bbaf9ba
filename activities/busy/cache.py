"""Asks the busy sources about pods, and keeps their reports for the planner."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from poolkeeper.activities import clock
from poolkeeper.activities.busy.history import PodHistory
from poolkeeper.activities.busy.pod_calls import PodCalls
from poolkeeper.activities.busy.replies import count_jobs
from poolkeeper.activities.cache.clients import RegistryClients
from poolkeeper.activities.cache.store import Key, Listeners
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.errors import safe_error
from poolkeeper.activities.registries.seams import Host
from poolkeeper.api.drain import Endpoint
from poolkeeper.api.names import PoolRef
from poolkeeper.api.status import BusyState
from poolkeeper.api.systems.base import FIRST_REPORT
from poolkeeper.plan.busy.reports import Report, SourceKind
from poolkeeper.plan.result import Ask
from poolkeeper.plan.view import Pod, Pool, View

Reports = Mapping[tuple[SourceKind, str], Report]

_CONCURRENT_PROBES = 64
# A single failure may be transient, and is not worth a condition.
_TRANSIENT_SECONDS = 1.0


@dataclass(frozen=True)
class Target:
    """One pod to ask about, and the view of its pool."""

    view: View
    cluster: str
    pod: Pod

    @property
    def pool(self) -> Pool:
        assert isinstance(self.view.pool, Pool)
        return self.view.pool


class BusyCache:
    def __init__(self, listeners: Listeners, proxy_for: Callable[[str], KubeClient | None]) -> None:
        """`proxy_for` gives the API server through which a cluster's pods are called, if any."""
        self._listeners, self._proxy_for = listeners, proxy_for
        self.sources, self._calls = RegistryClients(lambda driver: driver.processes), PodCalls()
        self._histories: dict[PoolRef, dict[tuple[SourceKind, str], PodHistory]] = {}
        self._failing_since: dict[Key, float] = {}

    async def aclose(self) -> None:
        await self._calls.aclose()
        await self.sources.close()

    def cached(self, view: View) -> Reports:
        found = ((key, history.report(target.pod)) for key, history, target in self._known(view))
        return {key: report for key, report in found if report}

    def asked_at(self, ref: PoolRef) -> float:
        """When one of the pool's pods was last asked."""
        return max(
            (history.asked_at for history in self._histories.get(ref, {}).values()), default=0
        )

    async def live(self, view: View) -> Reports:
        """Ask again about each pod whose report would allow its deletion."""
        await self._ask_again(view, lambda report: report.drained)
        return self.cached(view)

    async def refresh(self, view: View) -> None:
        """Ask again about every pod with a report, which may be too old for a choice among pods."""
        await self._ask_again(view, lambda _: True)

    def keep_only(self, view: View, asks: Sequence[Ask]) -> None:
        """Expire the reports that nobody refreshes, and drop what is known of deleted pods."""
        histories = self._histories.pop(view.ref, {})
        asked = {(ask.source, ask.pod.uid) for ask in asks}
        for key in histories.keys() - asked:
            histories[key].expire()
        if histories and not any(cluster.unsynced for cluster in view.clusters.values()):
            uids = {pod.uid for _, pod in view.pods()}
            histories = {key: history for key, history in histories.items() if key[1] in uids}
        if histories and view.pool is not None:
            self._histories[view.ref] = histories

    def history(self, source: SourceKind, target: Target) -> PodHistory:
        histories, key = self._histories.setdefault(target.view.ref, {}), (source, target.pod.uid)
        if key not in histories:
            reporting = source is SourceKind.REGISTRY and target.pool.profile.system.reporting
            histories[key] = PodHistory(reporting.first_report if reporting else FIRST_REPORT)
            if reporting and target.pod.processes > 1:
                histories[key].processes = target.pod.processes
        return histories[key]

    async def ask(self, source: SourceKind, targets: Sequence[Target]) -> None:
        """The targets of a REGISTRY must share one registry. A failure becomes their report."""
        before = [self._for_planner(source, target) for target in targets]
        if source is SourceKind.REGISTRY:
            await self._list_processes(targets)
        else:
            slots = asyncio.Semaphore(_CONCURRENT_PROBES)
            await asyncio.gather(*(self._probe(target, slots) for target in targets))
        after = (self._for_planner(source, target) for target in targets)
        for ref in {t.view.ref for t, a, b in zip(targets, after, before, strict=True) if a != b}:
            self._listeners.pool_changed((ref.namespace, ref.name))

    async def call_pod(self, method: str, target: Target, endpoint: Endpoint) -> bytes:
        proxy, namespace = self._proxy_for(target.cluster), target.view.ref.namespace
        return await self._calls.call(method, namespace, target.pod, endpoint, proxy)

    def host(self, target: Target) -> Host:
        pod, expected = target.pod, self.history(SourceKind.REGISTRY, target).processes
        is_counted = target.pool.profile.scales_by_queues
        return Host(pod.name, pod.started_at, pod.drain_started, expected, is_counted)

    def _for_planner(self, source: SourceKind, target: Target) -> Report | int | None:
        """What a plan can depend on. A job that is only counted concerns only the demand poller."""
        report, profile = self.history(source, target).report(target.pod), target.pool.profile
        is_serving = target.pod.alive and target.pod.ready and not target.pod.drain_started
        is_only_counted = is_serving and profile.scales_by_queues and not profile.protects_busy
        if report and is_only_counted and report.state is not BusyState.UNKNOWN:
            return report.processes
        return report

    async def _ask_again(self, view: View, is_due: Callable[[Report], bool]) -> None:
        due: dict[SourceKind, list[Target]] = {}
        for (source, _), history, target in self._known(view):
            if (report := history.report(target.pod)) and is_due(report):
                due.setdefault(source, []).append(target)
        await asyncio.gather(*(self.ask(source, targets) for source, targets in due.items()))

    async def _probe(self, target: Target, slots: asyncio.Semaphore) -> None:
        history, probe = self.history(SourceKind.PROBE, target), target.pool.spec.drain.busy_probe
        assert probe is not None
        async with slots:
            asked_at = clock.monotonic()
            try:
                jobs = count_jobs(await self.call_pod("GET", target, probe), probe.metric)
            except Exception as error:
                history.note_failure(target.pod, asked_at, safe_error(error))
            else:
                if asked_at >= history.asked_at or jobs:
                    history.note_probe(target.pod, asked_at, jobs)

    async def _list_processes(self, targets: Sequence[Target]) -> None:
        first, asked_at = targets[0], clock.monotonic()
        key, title = (
            (first.view.ref.namespace, first.pool.registry_name),
            first.pool.profile.system.title,
        )
        try:
            client = await self.sources.of(first.view)
            found = await client.list_processes([self.host(target) for target in targets])
        except Exception as error:
            since, cause = self._failing_since.setdefault(key, asked_at), safe_error(error)
            for target in targets:
                history = self.history(SourceKind.REGISTRY, target)
                lasts = asked_at - since >= _TRANSIENT_SECONDS
                history.note_outage(target.pod, asked_at, cause, lasts=lasts)
            return
        self._failing_since.pop(key, None)
        for target in targets:
            history, processes = self.history(SourceKind.REGISTRY, target), found[target.pod.name]
            if asked_at >= history.asked_at or any(process.busy for process in processes):
                history.note_processes(target.pod, asked_at, processes, title, client.missed_for)

    def _known(self, view: View) -> Iterator[tuple[tuple[SourceKind, str], PodHistory, Target]]:
        histories = self._histories.get(view.ref)
        if histories and isinstance(view.pool, Pool):
            for cluster, pod in view.pods():
                for key in ((source, pod.uid) for source in view.pool.profile.busy_sources):
                    if key in histories:
                        yield key, histories[key], Target(view, cluster, pod)
