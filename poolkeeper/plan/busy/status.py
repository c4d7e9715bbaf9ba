"""What the status says of the busy sources, and of the workers that a drain waits for."""

from poolkeeper.api.status import BusyState, BusyStatus, WorkerReport
from poolkeeper.plan.busy.check import BusyCheck, has_answered, is_required, source_key
from poolkeeper.plan.busy.reports import NOT_LISTED, BusySource, Report
from poolkeeper.plan.result import Decisions, Problem, StatusUpdate, Wait
from poolkeeper.plan.view import Pod, Pool, View
from poolkeeper.plan.workers import WorkerPod, WorkersByVersion

_WORKERS_SHOWN = 20


def report_busy(view: View, pool: Pool, workers: WorkersByVersion) -> Decisions:
    answered = []
    for source in pool.profile.busy_sources:
        reports = [report for key, report in sorted(view.reports.items()) if key[0] is source]
        if has_answered(pool, source) or any(r.state is not BusyState.UNKNOWN for r in reports):
            answered.append(source_key(pool, source))
        elif reports and all(report.overdue and not report.source_failed for report in reports):
            yield from _never_answered(pool, source, reports[0])
        if is_required(pool, source):
            yield from (Problem(r.reason, r.message) for r in reports if r.source_failed)
    members = (worker for group in workers.groups.values() for worker in group.members)
    rows = sorted(filter(None, map(_row, members)), key=_unknown_first)[:_WORKERS_SHOWN]
    status = BusyStatus(answered=answered, workers=rows) if answered or rows else None
    yield StatusUpdate({"busy": status})


def _never_answered(pool: Pool, source: BusySource, report: Report) -> Decisions:
    system = pool.profile.system
    if source is BusySource.PROBE:
        message = f"spec.drain.busyProbe has worked for none of the pods: {report.message}"
        yield Problem("BusyUnknown", message)
    elif system.reporting and report.reason == NOT_LISTED:
        message = f"{system.title} has no worker with the name of any of the pods"
        fix = f"{system.reporting.hint}, and that a pod's hostname is its name"
        if is_required(pool, source):
            yield Problem("BusyUnknown", f"{message}: {fix}")
        elif BusySource.PROBE not in pool.profile.busy_sources:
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
