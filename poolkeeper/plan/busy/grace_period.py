"""The grace period of workers whose intake only SIGTERM stops.

Such a worker can start a job just before its pod is deleted, so the pod gets a long grace period.
Once the template's own period has passed, the pod stays only while its worker may be busy.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta

from poolkeeper.api.kinds import Json
from poolkeeper.api.status import BusyState
from poolkeeper.plan.busy.asking import AT_ONCE
from poolkeeper.plan.busy.check import check_pod
from poolkeeper.plan.result import Ask, Decisions, Timer
from poolkeeper.plan.scaling.drain import drain_deadline
from poolkeeper.plan.steps import DeletePod
from poolkeeper.plan.view import Pool, View

_FIELD = "terminationGracePeriodSeconds"
_DEFAULT_SECONDS, _LONG_SECONDS = 30, 24 * 3600


def lengthen_grace_period(pool: Pool, pod_spec: Json) -> None:
    if _stops_on_sigterm(pool):
        pod_spec[_FIELD] = max(_own_seconds(pod_spec), _LONG_SECONDS)


def end_grace_periods(
    view: View, pool: Pool, templates: Mapping[str, Json], now: datetime
) -> Decisions:
    for cluster, pod in view.pods() if _stops_on_sigterm(pool) else ():
        own = _own_seconds(templates.get(pod.version, {}).get("spec", {}))
        if pod.deletion_timestamp is None or pod.grace_seconds <= max(own, 1) or pod.finished:
            continue
        deleted_at = pod.deletion_timestamp - timedelta(seconds=pod.grace_seconds)
        grace = Timer(deleted_at + timedelta(seconds=own), "a pod's grace period")
        if not grace.has_fired(now):
            yield grace
            continue
        yield from (Ask(source, cluster, pod, AT_ONCE) for source in pool.profile.busy_sources)
        check = check_pod(view, pool, pod)
        is_idle = check is not None and check.state is BusyState.IDLE
        kill = DeletePod(cluster, pod, forced=not is_idle, grace_seconds=1)
        timeout = Timer(drain_deadline(pool, pod.drain_started or deleted_at), "drain.timeout")
        yield kill if is_idle else timeout.then(kill, now)


def _stops_on_sigterm(pool: Pool) -> bool:
    reporting = pool.profile.system.reporting
    return reporting is not None and reporting.stops_on_sigterm


def _own_seconds(pod_spec: Json) -> int:
    seconds = pod_spec.get(_FIELD)
    return seconds if isinstance(seconds, int) else _DEFAULT_SECONDS
