"""What the status says of the busy sources, and of the workers that a drain waits for."""

from itertools import product

from poolkeeper.api.status import BusyState, BusyStatus, WorkerReport
from poolkeeper.plan.busy.check import BusyCheck, has_answered, is_required, source_key
from poolkeeper.plan.busy.reports import NOT_LISTED, Report, SourceKind
from poolkeeper.plan.result import Decisions, Problem, StatusUpdate, Wait
from poolkeeper.plan.view import Pod, Pool, View
from poolkeeper.plan.workers import WorkerPod, WorkersByVersion

_WORKERS_SHOWN = 20


def report_busy(view: View, pool: Pool, workers: WorkersByVersion) -> Decisions:
    answered = []
    for key, (source, version, reports) in _reports_by_key(view, pool, workers).items():
        is_needed = is_required(pool, source, version)
        is_known = any(report.state is not BusyState.UNKNOWN for report in reports)
        if is_known or has_answered(pool, source, version):
            answered.append(key)
        elif reports and all(report.overdue and not report.source_failed for report in reports):
            yield from _never_answered(pool, source, reports[0], is_needed)
        yield from (Problem(r.reason, r.message) for r in reports if r.source_failed and is_needed)
    members = (worker for group in workers.groups.values() for worker in group.members)
    rows = sorted(filter(None, map(_row, members)), key=_unknown_first)[:_WORKERS_SHOWN]
    status = BusyStatus(answered=answered, workers=rows) if answered or rows else None
    yield StatusUpdate({"busy": status})


def _reports_by_key(
    view: View, pool: Pool, workers: WorkersByVersion
) -> dict[str, tuple[SourceKind, str, list[Report]]]:
    """For each entry that `status.busy.answered` may have: a source, a version and its reports."""
    versions = sorted({*workers.versions, *(row.name for row in pool.status.versions)})
    found: dict[str, tuple[SourceKind, str, list[Report]]] = {}
    for source, version in product(pool.profile.busy_sources, versions):
        reports = found.setdefault(source_key(pool, source, version), (source, version, []))[2]
        pods = (worker.pod for group in workers.of_version(version) for worker in group.members)
        reports += filter(None, (view.reports.get((source, pod.uid)) for pod in pods))
    return found


def _never_answered(pool: Pool, source: SourceKind, report: Report, is_needed: bool) -> Decisions:
    system = pool.profile.system
    if source is SourceKind.PROBE:
        message = f"spec.drain.busyProbe has worked for none of the pods: {report.message}"
        yield Problem("BusyUnknown", message)
    elif system.reporting and report.reason == NOT_LISTED:
        message = f"{system.title} has no worker with the name of any of the pods"
        fix = f"{system.reporting.hint}, and that a pod's hostname is its name"
        if is_needed:
            yield Problem("BusyUnknown", f"{message}: {fix}")
        elif SourceKind.PROBE not in pool.profile.busy_sources:
            message = f"a scale-down can interrupt work, because {message}: {fix}"
            yield Wait("Settled", message, ready_meanwhile=True, in_background=True)


def worker_report(pod: Pod, check: BusyCheck | None) -> WorkerReport | None:
    if check is None or check.state is None or check.never_reports:
        return None
    reason, message = (check.cause.reason, check.cause.message) if check.cause else (None, None)
    return WorkerReport(pod=pod.name, state=check.state, reason=reason, message=message)


def _row(worker: WorkerPod) -> WorkerReport | None:
    """A starting worker is Unknown for a moment, which is not worth a write."""
    is_overdue = worker.check and worker.check.cause and worker.check.cause.overdue
    return worker_report(worker.pod, worker.check) if worker.leaving or is_overdue else None


def _unknown_first(row: WorkerReport) -> tuple[bool, str]:
    return row.state is not BusyState.UNKNOWN, row.pod
