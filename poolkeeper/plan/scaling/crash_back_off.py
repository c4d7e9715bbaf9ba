"""Backing off while one-shot pods keep failing.

Failures are counted in rounds: a pod counts only if it is newer than the last that did. So a
hundred pods that fail together are one failure, and no list of them has to be kept.
"""

from datetime import timedelta

from poolkeeper.api.model import timestamp
from poolkeeper.api.status import BackOff
from poolkeeper.plan.result import Plan
from poolkeeper.plan.view import Pod, Pool, RunnerDeletion, Unknown, View

_CRASHING, _EVICTED = "PodsCrashing", "PodsEvicted"
_LONGEST_SECONDS = {_CRASHING: 300, _EVICTED: 30}
_YOUNG = _FORGIVEN_AFTER = timedelta(minutes=1)
_ROUNDS_WORTH_A_FAULT = 3


def back_off(plan: Plan, view: View, pool: Pool) -> str | None:
    """Keep `status.backOff`. Returns the version for which no pod is to be created now."""
    state, pods = pool.status.back_off, [pod for _, pod in view.pods()]
    failed = [(pod, reason) for pod in pods if (reason := _setback(plan, pool, pod))]
    if fresh := [pair for pair in failed if state is None or pair[0].created_at > state.newest]:
        state = _next_round(plan, state, *max(fresh, key=lambda pair: pair[0].created_at))
    elif state and not failed and _is_over(plan, view, pool, state, pods):
        state = None
    plan.findings["back_off"] = state
    if state is None:
        return None
    if state.rounds >= _ROUNDS_WORTH_A_FAULT:
        retry = f"{state.rounds} times in a row; the next try is at {timestamp(state.until)}"
        plan.fault(state.reason, f"{state.message}, {retry}")
    return None if plan.has_passed(state.until, "the next try at failing pods") else state.version


def is_uncounted(plan: Plan, pool: Pool, pod: Pod) -> bool:
    """A failed pod stays until the status has it, or the failure would vanish with it."""
    if plan.findings.get("back_off") is None or not _setback(plan, pool, pod):
        return False
    return pool.status.back_off is None or pod.created_at > pool.status.back_off.newest


def _setback(plan: Plan, pool: Pool, pod: Pod) -> str | None:
    if pod.alive or pod.drain_started or pool.deleted_at:
        return None
    if pod.one_shot.evicted:
        return _EVICTED if plan.now - pod.created_at < _YOUNG else None
    if pod.deletion_timestamp:
        return None
    # A runner exits with 0 on fatal errors too. But if it had run a job, GitHub would not have it.
    crashed = (
        pod.one_shot.runner_deletion is RunnerDeletion.IDLE
        if pool.has_runners
        else _has_failed(pod)
    )
    return _CRASHING if crashed else None


def _has_failed(pod: Pod) -> bool:
    return bool(pod.one_shot.failure) or (pod.one_shot.exited_at_once and not pod.one_shot.used)


def _next_round(plan: Plan, before: BackOff | None, pod: Pod, reason: str) -> BackOff:
    same = before is not None and (before.reason, before.version) == (reason, pod.version)
    rounds = before.rounds + 1 if before and same else 1
    seconds = min(2 ** min(rounds - 1, 10), _LONGEST_SECONDS[reason])
    how = (
        "was evicted"
        if reason == _EVICTED
        else pod.one_shot.failure or "ended without taking a job"
    )
    return BackOff(
        reason=reason,
        message=f"a pod of {pod.version} {how}",
        version=pod.version,
        rounds=rounds,
        newest=pod.created_at,
        until=plan.now.replace(microsecond=0) + timedelta(seconds=seconds),
    )


def _is_over(plan: Plan, view: View, pool: Pool, state: BackOff, pods: list[Pod]) -> bool:
    records = {} if isinstance(view.records, Unknown) else view.records

    def has_worked(pod: Pod) -> bool:
        if pod.uid in records and records[pod.uid].busy:
            return True
        if pool.has_runners:
            return (
                pod.one_shot.runner_deletion is RunnerDeletion.ABSENT
                and pod.finished
                and not pod.deletion_timestamp
            )
        return pod.finished and not (pod.deletion_timestamp or _has_failed(pod))

    recovered = any(has_worked(pod) for pod in pods if pod.created_at > state.newest)
    replaced = state.version not in {row.name for row in pool.status.versions}
    return (
        recovered or replaced or plan.has_passed(state.until + _FORGIVEN_AFTER, "pods to stay up")
    )
