"""Reporting pods that do not become ready, with the cause that the pod itself gives."""

from datetime import datetime, timedelta

from poolkeeper.api.model import parse_duration
from poolkeeper.plan.result import Decisions, Problem, Timer
from poolkeeper.plan.view import Pod, PodFault, Pool
from poolkeeper.plan.workers import WorkersByVersion

CRASHING, PULL_FAILING, NOT_STARTING = "PodsCrashing", "ImagePullFailing", "PodsNotStarting"

# An error is given a moment to pass, and a restarted container a moment to prove itself.
_MOMENT = timedelta(minutes=1)


def report_stuck_pods(pool: Pool, workers: WorkersByVersion, now: datetime) -> Decisions:
    """One line for each version and reason, about the oldest such pod."""
    deadline, reported = parse_duration(pool.spec.rollout.deadline), set()
    pods = (worker.pod for worker in workers.serving() if worker.pod.fault)
    for pod in sorted(pods, key=lambda pod: (pod.created_at, pod.name)):
        assert pod.fault is not None
        is_stuck, timer = _is_stuck(pod, pod.fault, deadline, now)
        yield timer
        if is_stuck and (pod.version, pod.fault.reason) not in reported:
            reported.add((pod.version, pod.fault.reason))
            yield Problem(pod.fault.reason, f"pod {pod.name} {pod.fault.message}")


def _is_stuck(pod: Pod, fault: PodFault, deadline: timedelta, now: datetime) -> tuple[bool, Timer]:
    if fault.reason == CRASHING:
        recovery = Timer(fault.since and fault.since + _MOMENT, "a restarted container to stay up")
        return not recovery.has_fired(now), recovery
    # A pod may rightly wait for minutes, for a new node or for a large image.
    patience = min(deadline, _MOMENT) if fault.is_error else deadline
    timer = Timer((fault.since or pod.created_at) + patience, "pods to start")
    return timer.has_fired(now), timer
