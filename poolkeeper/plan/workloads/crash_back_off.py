"""Backing off while one-shot pods keep failing.

Failures are counted in rounds: a pod counts only if it is newer than the last pod that counted.
A hundred pods that fail together are therefore one failure, and the status needs no list of them.
"""

from datetime import datetime, timedelta

from poolkeeper.api.model import timestamp
from poolkeeper.api.status import BackOff
from poolkeeper.plan.backoff import Backoff
from poolkeeper.plan.profile import BusyDetection
from poolkeeper.plan.result import Decisions, Problem, StatusUpdate, Timer
from poolkeeper.plan.view import Pod, Pool, RunnerDeletion, Unknown, View

_CRASHING, _EVICTED = "PodsCrashing", "PodsEvicted"
_DELAYS = {_CRASHING: Backoff(1, 300), _EVICTED: Backoff(1, 30)}
_EARLY_EVICTION = _RESET_AFTER = timedelta(minutes=1)
_ROUNDS_UNTIL_DEGRADED = 3


def crash_back_off(view: View, pool: Pool, now: datetime) -> BackOff | None:
    """What `status.backOff` should be."""
    state, pods = pool.status.back_off, [pod for _, pod in view.pods()]
    failed = [(pod, reason) for pod in pods if (reason := _failure_reason(pool, pod, now))]
    if new := [pair for pair in failed if state is None or pair[0].created_at > state.newest]:
        return _next_round(state, *max(new, key=lambda pair: pair[0].created_at), now)
    return None if state and not failed and _is_over(view, pool, state, pods, now) else state


def report_back_off(state: BackOff | None) -> Decisions:
    yield StatusUpdate({"back_off": state})
    if state is None:
        return
    yield Timer(state.until, "the next try at failing pods")
    yield Timer(state.until + _RESET_AFTER, "pods to stay up")
    if state.rounds >= _ROUNDS_UNTIL_DEGRADED:
        retry = f"{state.rounds} times in a row; the next try is at {timestamp(state.until)}"
        yield Problem(state.reason, f"{state.message}, {retry}")


def is_uncounted_failure(pool: Pool, pod: Pod, now: datetime) -> bool:
    """A failed pod stays until the status counts it, or the failure would vanish with the pod."""
    counted = pool.status.back_off is not None and pod.created_at <= pool.status.back_off.newest
    return not counted and _failure_reason(pool, pod, now) is not None


def _failure_reason(pool: Pool, pod: Pod, now: datetime) -> str | None:
    if pod.alive or pod.drain_started or pool.deleted_at:
        return None
    if pod.one_shot.evicted:
        return _EVICTED if now - pod.created_at < _EARLY_EVICTION else None
    return _CRASHING if not pod.deletion_timestamp and _has_crashed(pool, pod) else None


def _has_crashed(pool: Pool, pod: Pod) -> bool | None:
    """For a pod that has ended. None while that is not known yet."""
    state = pod.one_shot
    if pool.profile.busy_detection is BusyDetection.RUNNER_DELETION:
        # A runner exits with 0 on fatal errors too, but its system deletes only one that ran a job.
        return state.runner_deletion is RunnerDeletion.IDLE if state.unregistered else None
    return bool(state.failure) or (state.exited_at_once and not state.used)


def _next_round(before: BackOff | None, pod: Pod, reason: str, now: datetime) -> BackOff:
    same = before is not None and (before.reason, before.version) == (reason, pod.version)
    rounds = before.rounds + 1 if before and same else 1
    crash = pod.one_shot.failure or "ended without taking a job"
    return BackOff(
        reason=reason,
        message=f"a pod of {pod.version} {'was evicted' if reason == _EVICTED else crash}",
        version=pod.version,
        rounds=rounds,
        newest=pod.created_at,
        until=now.replace(microsecond=0) + timedelta(seconds=_DELAYS[reason].delay(rounds - 1)),
    )


def _is_over(view: View, pool: Pool, state: BackOff, pods: list[Pod], now: datetime) -> bool:
    records = {} if isinstance(view.records, Unknown) else view.records

    def has_worked(pod: Pod) -> bool:
        is_busy = pod.uid in records and records[pod.uid].busy
        ended_itself = pod.finished and not pod.deletion_timestamp
        return is_busy or (ended_itself and _has_crashed(pool, pod) is False)

    recovered = any(has_worked(pod) for pod in pods if pod.created_at > state.newest)
    replaced = state.version not in {row.name for row in pool.status.versions}
    return recovered or replaced or state.until + _RESET_AFTER <= now
