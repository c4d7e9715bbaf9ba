"""Keeping GitHub's runners true to the pods.

GitHub has no Draining state, and its listing may be stale or skip an entry. So a listing only ever
makes us wait. What frees a pod is GitHub's answer to deleting its runner, kept on the pod.
"""

from collections.abc import Mapping
from datetime import timedelta

from poolkeeper.api.model import parse_duration
from poolkeeper.api.names import LOCAL
from poolkeeper.api.pool import Runner
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.clusters.access import hidden
from poolkeeper.plan.registration.finalizers import may_register
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import (
    DeleteRunner,
    Deregister,
    MarkForRemoval,
    RecordOffline,
    RegisterRunner,
)
from poolkeeper.plan.view import Pod, Pool, Record, View

# A runner takes a moment to connect, and GitHub a moment to notice that its job has ended.
_TO_CONNECT, _TO_NOTICE = timedelta(seconds=30), timedelta(seconds=3)


def runner_labels(pool: Pool) -> tuple[str, ...]:
    own = (pool.spec.runner or Runner()).labels or [pool.name]
    return tuple({label.casefold(): label for label in ("self-hosted", *own)}.values())


def keep_runners(plan: Plan, view: View, pool: Pool, records: Mapping[str, Record]) -> None:
    settings, pods = pool.spec.runner or Runner(), view.pods()
    surplus = {step.pod.uid for step in plan.of(MarkForRemoval)}
    is_open = may_register(view, pool)
    for cluster, pod in pods:
        record = records.get(pod.uid)
        if not pod.alive:
            _after_its_end(plan, cluster, pod, record)
        elif pod.drain_started:
            if not pod.one_shot.unregistered and not (record and record.busy):
                plan.add(DeleteRunner(cluster, pod))
        elif pod.uid in surplus:
            continue
        elif not pod.one_shot.credential_secret:
            _watch_over(plan, cluster, pod, record, parse_duration(settings.offline_timeout))
        elif is_open:
            plan.add(RegisterRunner(cluster, pod, runner_labels(pool), settings.group))

    # A runner does not say where its pod is, so it is a ghost only if every cluster can be seen.
    if not (view.clusters[LOCAL].unsynced or hidden(view)):
        ghosts = records.keys() - {pod.uid for _, pod in pods}
        plan.add(*(Deregister(records[name]) for name in sorted(ghosts)))


def _after_its_end(plan: Plan, cluster: str, pod: Pod, record: Record | None) -> None:
    if pod.one_shot.runner_deletion is None and pod.one_shot.has_finalizer:
        plan.add(DeleteRunner(cluster, pod))
    elif record is not None:
        ended = (
            pod.one_shot.ended_at + _TO_NOTICE
            if pod.one_shot.ended_at
            else pod.deletion_timestamp or plan.now
        )
        if not record.busy or plan.has_passed(ended, "GitHub to notice that a job ended"):
            plan.add(Deregister(record))


def _watch_over(
    plan: Plan, cluster: str, pod: Pod, record: Record | None, timeout: timedelta
) -> None:
    """Replace a pod that runs while its runner stays offline."""
    since = pod.one_shot.offline_since
    if record is not None and record.state is WorkerState.ACTIVE:
        if since is not None:
            plan.add(RecordOffline(cluster, pod, offline=False))
    elif since is not None:
        if plan.has_passed(since + timeout, "an offline runner to return"):
            plan.add(MarkForRemoval(cluster, pod))
    elif plan.has_passed(
        pod.running_since and pod.running_since + min(timeout, _TO_CONNECT), "a runner to connect"
    ):
        plan.add(RecordOffline(cluster, pod, offline=True))
