"""Backing off while one-shot pods keep failing.

Failures are counted in rounds: a pod counts only if it is newer than the last pod that counted.
A hundred pods that fail together are therefore one failure, and the status needs no list of them.
"""

from datetime import datetime, timedelta

from poolkeeper.api.model import parse_duration, timestamp
from poolkeeper.api.status import BackOff
from poolkeeper.plan.backoff import Backoff
from poolkeeper.plan.profile import BusyDetection
from poolkeeper.plan.result import Decisions, Problem, StatusUpdate, Timer
from poolkeeper.plan.view import Pod, Pool, Readiness, RunnerDeletion, Unknown, View

_CRASHING, _EVICTED = "PodsCrashing", "PodsEvicted"
_NOT_STARTING, _OUTDATED = "PodsNotStarting", "RunnerOutdated"
_DELAYS, _DELAYS_AFTER_EVICTION = Backoff(1, 300), Backoff(1, 30)
_EARLY_EVICTION = _RESET_AFTER = timedelta(minutes=1)
# A round of pods that do not start has lasted a whole deadline, and an old image stays old.
_ROUNDS_UNTIL_DEGRADED = {_CRASHING: 3, _EVICTED: 3}


def crash_back_off(view: View, pool: Pool, now: datetime) -> BackOff | None:
    """What `status.backOff` should be."""
    state, pods = pool.status.back_off, [pod for _, pod in view.pods()]
    failed = [(pod, reason) for pod in pods if (reason := _failure_reason(pool, pod, now))]
    if new := [pair for pair in failed if state is None or pair[0].created_at > state.newest]:
        pod, reason = max(new, key=lambda pair: pair[0].created_at)
        # Pods that are Pending together are one round, although each has its own deadline.
        together = [p for p in pods if _is_pending(p)] if reason == _NOT_STARTING else [pod]
        newest = max(p.created_at for p in together)
        return _next_round(state, pod.version, reason, _describe(pool, pod, reason), newest, now)
    return None if state and not failed and _is_over(view, pool, state, pods, now) else state


def report_back_off(state: BackOff | None) -> Decisions:
    yield StatusUpdate({"back_off": state})
    if state is None:
        return
    yield Timer(state.until, "the next try at failing pods")
    yield Timer(state.until + _RESET_AFTER, "pods to stay up")
    if state.rounds >= _ROUNDS_UNTIL_DEGRADED.get(state.reason, 1):
        times = f", {state.rounds} times in a row" if state.rounds > 1 else ""
        retry = f"the next try is at {timestamp(state.until)}"
        yield Problem(state.reason, f"{state.message}{times}; {retry}")


def start_deadline(pool: Pool, pod: Pod) -> Timer:
    """When a Pending pod gives up its runner. Until it has one, the pod waits for Poolkeeper."""
    registered, at = pod.one_shot.registered, None
    if registered and _is_pending(pod):
        at = registered.at + parse_duration(pool.spec.rollout.deadline)
    return Timer(at, "a runner's pod to start")


def is_uncounted_failure(pool: Pool, pod: Pod, now: datetime) -> bool:
    """A failed pod stays until the status counts it, or the failure would vanish with the pod."""
    counted = pool.status.back_off is not None and pod.created_at <= pool.status.back_off.newest
    return not counted and _failure_reason(pool, pod, now) is not None


def _failure_reason(pool: Pool, pod: Pod, now: datetime) -> str | None:
    if pod.drain_started or pool.deleted_at:
        return None
    if pod.alive:
        return _NOT_STARTING if start_deadline(pool, pod).has_fired(now) else None
    if pod.one_shot.evicted:
        return _EVICTED if now - pod.created_at < _EARLY_EVICTION else None
    if pod.deletion_timestamp or not _has_crashed(pool, pod):
        return None
    runners = pool.profile.system.runners
    is_outdated = runners and pod.one_shot.exit_code == runners.outdated_exit_code
    return _OUTDATED if is_outdated else _CRASHING


def _is_pending(pod: Pod) -> bool:
    has_started = pod.running_since or pod.readiness > Readiness.PENDING
    return pod.alive and not (has_started or pod.drain_started)


def _has_crashed(pool: Pool, pod: Pod) -> bool | None:
    """For a pod that has ended. None while that is not known yet."""
    state = pod.one_shot
    if pool.profile.busy_detection is BusyDetection.RUNNER_DELETION:
        # A runner exits with 0 on fatal errors too, but its system deletes only one that ran a job.
        return state.runner_deletion is RunnerDeletion.IDLE if state.unregistered else None
    return bool(state.failure) or (state.exited_at_once and not state.used)


def _describe(pool: Pool, pod: Pod, reason: str) -> str:
    system, failure = pool.profile.system, pod.one_shot.failure
    if reason == _EVICTED:
        return "was evicted"
    if reason == _NOT_STARTING:
        cause = f" ({pod.waiting_reason})" if pod.waiting_reason else ""
        return f"was still Pending at rollout.deadline{cause}"
    if reason == _OUTDATED:
        return f"has a runner version that {system.title} no longer accepts: update the image"
    if failure or not system.runners or pod.one_shot.reports_outdated:
        return failure or "ended without taking a job"
    hint = f"if its image may be too old, set {system.runners.outdated_variable}=1 to find out"
    return f"ended without taking a job ({hint})"


def _next_round(
    before: BackOff | None, version: str, reason: str, how: str, newest: datetime, now: datetime
) -> BackOff:
    same = before is not None and (before.reason, before.version) == (reason, version)
    rounds = before.rounds + 1 if before and same else 1
    delays = _DELAYS_AFTER_EVICTION if reason == _EVICTED else _DELAYS
    return BackOff(
        reason=reason,
        message=f"a pod of {version} {how}",
        version=version,
        rounds=rounds,
        newest=newest,
        until=now.replace(microsecond=0) + timedelta(seconds=delays.delay(rounds - 1)),
    )


def _is_over(view: View, pool: Pool, state: BackOff, pods: list[Pod], now: datetime) -> bool:
    records = {} if isinstance(view.records, Unknown) else view.records

    def has_worked(pod: Pod) -> bool:
        is_busy = pod.uid in records and records[pod.uid].busy
        ended_itself = pod.finished and not pod.deletion_timestamp
        return is_busy or (ended_itself and _has_crashed(pool, pod) is False)

    newer = [pod for pod in pods if pod.created_at > state.newest]
    recovered, may_fail_again = any(map(has_worked, newer)), False
    if state.reason == _NOT_STARTING:
        recovered |= any(pod.running_since for pod in newer)
        may_fail_again = any(_is_pending(pod) for pod in pods if pod.version == state.version)
    replaced = state.version not in {row.name for row in pool.status.versions}
    return recovered or replaced or (state.until + _RESET_AFTER <= now and not may_fail_again)
