"""Combining the busy sources' reports on one pod. A worker is busy if any source says so."""

from dataclasses import dataclass

from poolkeeper.api.names import digest
from poolkeeper.api.status import BusyState
from poolkeeper.plan.busy.reports import NO_ANSWER, NOT_LISTED, BusySource, Report
from poolkeeper.plan.view import Pod, Pool, View


@dataclass(frozen=True)
class BusyCheck:
    state: BusyState | None
    """None until the sources have been asked."""
    drained: bool = False
    long_idle: bool = False
    stops: tuple[BusySource, ...] = ()
    """Through which the pod's intake is yet to be stopped. PROBE stands for drain.stopIntake."""
    cause: Report | None = None
    """The report that makes the state Unknown."""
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
    if pod.running_since is None and found and all(map(_has_no_worker, found.values())):
        return _RUNS_NOTHING  # Only sidecars run.

    stops = [source for source, report in found.items() if report and report.needs_stop]
    is_told = pod.intake_stopped or not has_hook
    stops += [BusySource.PROBE] if pod.drain_started and not is_told else []
    counted = [report for source, report in found.items() if _counts(pool, source, report)]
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
        never_reports=bool(found) and not counted,
    )


def source_key(pool: Pool, source: BusySource) -> str:
    """The source's entry in `status.busy.answered`. An edited probe has to answer anew."""
    probe = pool.spec.drain.busy_probe
    return f"{source}/{digest(probe.to_json())}" if probe and source is BusySource.PROBE else source


def has_answered(pool: Pool, source: BusySource) -> bool:
    return pool.status.busy is not None and source_key(pool, source) in pool.status.busy.answered


def is_required(pool: Pool, source: BusySource) -> bool:
    """Whether the source must know every worker. A router's workers may be too old to report, so
    their silence counts only if nothing else can tell, and the pool relies on their reports."""
    reporting = pool.profile.system.reporting
    if source is BusySource.PROBE or not (reporting and reporting.is_optional):
        return True
    if BusySource.PROBE in pool.profile.busy_sources:
        return False
    return not pool.profile.is_routed or pool.profile.protects_busy or has_answered(pool, source)


def _counts(pool: Pool, source: BusySource, report: Report | None) -> bool:
    if is_required(pool, source) or (report and report.state is BusyState.BUSY):
        return True
    return BusySource.PROBE not in pool.profile.busy_sources and not (report and report.overdue)


def _has_no_worker(report: Report | None) -> bool:
    return report is not None and report.reason in (NOT_LISTED, NO_ANSWER)
