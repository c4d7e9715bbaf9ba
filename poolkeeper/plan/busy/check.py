"""Combining the busy sources' reports on one pod. A worker is busy if any source says so."""

from collections.abc import Mapping
from dataclasses import dataclass

from poolkeeper.api.names import digest
from poolkeeper.api.status import BusyState
from poolkeeper.plan.busy.reports import NO_ANSWER, NOT_LISTED, NOT_LISTENING, Report, SourceKind
from poolkeeper.plan.view import Pod, Pool, View


@dataclass(frozen=True)
class BusyCheck:
    state: BusyState | None
    """None until the sources have been asked."""
    drained: bool = False
    long_idle: bool = False
    stops: tuple[SourceKind, ...] = ()
    """Through which the pod's intake is yet to be stopped."""
    cause: Report | None = None
    """The report that makes the state Unknown."""
    processes: int = 0
    """How many worker processes the pod is known to have. 0 if no source has counted them."""
    jobs: int = 0
    holds_jobs: bool = False
    never_reports: bool = False
    """The worker seems too old to report, so it is removed as a Deployment would remove it."""


_RUNS_NOTHING = BusyCheck(BusyState.IDLE, drained=True, long_idle=True)


def check_pod(view: View, pool: Pool, pod: Pod) -> BusyCheck | None:
    """None if the pool's workers are neither asked nor told anything."""
    sources, has_hook = pool.profile.busy_sources, pool.spec.drain.stop_intake is not None
    if not (sources or has_hook):
        return None
    if pod.started_at is None:
        return _RUNS_NOTHING
    found = {source: view.reports.get((source, pod.uid)) for source in sources}
    if _runs_only_sidecars(pool, pod, found):
        return _RUNS_NOTHING

    stops = [source for source, report in found.items() if report and report.needs_stop]
    is_told = pod.intake_stopped or not has_hook
    stops += [SourceKind.PROBE] if pod.drain_started and not is_told else []
    counted = [r for source, r in found.items() if _counts(pool, source, pod.version, r)]
    reports = [report for report in counted if report]
    cause = next((report for report in reports if report.state is BusyState.UNKNOWN), None)
    state: BusyState | None = BusyState.UNKNOWN if cause else BusyState.IDLE
    if any(report.state is BusyState.BUSY for report in reports):
        state, cause = BusyState.BUSY, None
    elif None in counted:
        state, cause = None, None
    is_complete = is_told and pod.drain_started is not None and None not in counted
    return BusyCheck(
        state,
        drained=is_complete and all(report.drained for report in reports),
        long_idle=all(report.long_idle for report in reports),
        stops=tuple(stops),
        cause=cause,
        processes=max((report.processes for report in reports), default=0),
        jobs=max((report.jobs for report in reports), default=0),
        holds_jobs=any(report.holds_jobs for report in reports),
        never_reports=bool(found) and not counted,
    )


def source_key(pool: Pool, source: SourceKind, version: str) -> str:
    """The source's entry in `status.busy.answered`. An edited probe has to answer anew, and so has
    each version that may be too old to report."""
    if source is SourceKind.PROBE and (probe := pool.spec.drain.busy_probe):
        return f"{source}/{digest(probe.to_json())}"
    return f"{source}/{version}" if pool.profile.is_routed else source


def has_answered(pool: Pool, source: SourceKind, version: str) -> bool:
    busy = pool.status.busy
    return busy is not None and source_key(pool, source, version) in busy.answered


def is_required(pool: Pool, source: SourceKind, version: str) -> bool:
    """Whether the source must know each worker of a version. A router's workers may be too old to
    report, so their silence counts only if nothing else can tell, and the pool relies on it."""
    profile = pool.profile
    reporting = profile.system.reporting
    if source is SourceKind.PROBE or not (reporting and reporting.is_optional):
        return True
    if SourceKind.PROBE in profile.busy_sources:
        return False
    relies = not profile.is_routed or profile.protects_busy or profile.scales_by_queues
    return relies or has_answered(pool, source, version)


def _counts(pool: Pool, source: SourceKind, version: str, report: Report | None) -> bool:
    if is_required(pool, source, version) or (report and report.state is BusyState.BUSY):
        return True
    return SourceKind.PROBE not in pool.profile.busy_sources and not (report and report.overdue)


def _runs_only_sidecars(pool: Pool, pod: Pod, found: Mapping[SourceKind, Report | None]) -> bool:
    """Whether the worker's container is down. A probe that merely times out proves nothing, since
    the worker may be busy in another container than the main one."""
    probe, hook = pool.spec.drain.busy_probe, pool.spec.drain.stop_intake

    def finds_no_worker(source: SourceKind, report: Report | None) -> bool:
        if report is None or report.state is not BusyState.UNKNOWN:
            return False
        if source is SourceKind.PROBE and probe and probe.port in pod.down_ports:
            return True
        signs = (NOT_LISTENING,) if source is SourceKind.PROBE else (NOT_LISTED, NO_ANSWER)
        return pod.running_since is None and report.reason in signs

    if not found:
        return hook is not None and hook.port in pod.down_ports
    return all(finds_no_worker(source, report) for source, report in found.items())
