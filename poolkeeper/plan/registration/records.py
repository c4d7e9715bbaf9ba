"""Keeping the registry true to the pods."""

from dataclasses import dataclass, replace
from datetime import timedelta

from poolkeeper.api.names import LOCAL
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.clusters.access import hidden, is_wanted
from poolkeeper.plan.clusters.placement import has_failed_over
from poolkeeper.plan.registration.finalizers import may_register
from poolkeeper.plan.registration.runners import keep_runners
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import Deregister, Drain, MarkForRemoval, Register, ReportLost, Step
from poolkeeper.plan.view import Pod, Pool, Record, Unknown, View, WorkerInfo

LOST_FOR = timedelta(minutes=10)
_SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class Terms:
    """What each of a pool's workers offers."""

    capacity: int | None = None
    one_shot: bool = False
    closing: bool = False
    """The pool is being deleted."""


def keep_records(plan: Plan, view: View, pool: Pool) -> None:
    plan.add(*filter(None, map(deregistration, view.leftover_records)))
    if pool.profile.is_routed or isinstance(view.records, Unknown):
        return
    if pool.has_runners:
        keep_runners(plan, view, pool, view.records)
        return
    one_shot = pool.spec.is_one_shot
    terms = Terms(1 if one_shot else pool.spec.capacity, one_shot, pool.deleted_at is not None)
    surplus = {step.pod.uid for step in plan.of(MarkForRemoval)}
    is_open = may_register(view, pool)
    for name, cluster in sorted(view.clusters.items()):
        records = {uid: r for uid, r in view.records.items() if r.info.cluster == name}
        if isinstance(cluster.pods, Unknown):
            if name != LOCAL and cluster.pods.cause:
                for_good = not is_wanted(view, name) or has_failed_over(plan, view, pool, name)
                _out_of_reach(plan, [record for _, record in sorted(records.items())], for_good)
            continue
        pods = {pod.uid: pod for pod in cluster.pods.values()}
        for uid in sorted(pods.keys() | records.keys()):
            pod, record = pods.get(uid), records.get(uid)
            if record is not None:
                step = judge(plan, pod, record, terms)
            else:
                wanted = is_open and uid not in surplus and uid not in view.records
                step = _first_record(pods[uid], name, terms) if wanted else None
            if step is not None:
                plan.add(step)
    _remove_unreadable(plan, view, [r for _, r in sorted(view.records.items()) if r.unreadable])


def judge(plan: Plan, pod: Pod | None, record: Record, terms: Terms) -> Step | None:
    """What an existing record needs. The first case that fits decides."""
    # An outside registry hands open claims back as it deregisters. A Worker has to stay for that.
    must_linger = record.busy and not record.registry
    if record.state is WorkerState.LOST and record.lost_at is not None:
        # While its pod lives, the record is what keeps the pod from being registered anew.
        if pod is not None and pod.alive:
            return None
        done = not must_linger or plan.has_passed(
            record.lost_at + LOST_FOR, "lost claims to be released"
        )
        return deregistration(record, confirmed_by_pod=True) if done else None
    if pod is None or pod.finished:
        return ReportLost(record) if must_linger else deregistration(record, confirmed_by_pod=True)
    if _restarted_under_claim(pod, record):
        return ReportLost(record)
    if record.state.retired:
        return None
    if (
        pod.deletion_timestamp
        or pod.drain_started
        or terms.closing
        or (record.used and not record.busy)
    ):
        return Drain(record, dying=pod.deletion_timestamp is not None)
    state = WorkerState.ACTIVE if pod.ready else WorkerState.UNREADY
    listing = _listing(pod, record.info.cluster, Terms(0, True) if record.used else terms, state)
    return None if listing == record.info else Register(pod.uid, listing, record)


def deregistration(record: Record, *, confirmed_by_pod: bool = False) -> Step | None:
    """A record that another's finalizer holds is beyond us, but must not stay claimable."""
    if not record.terminating:
        return Deregister(record, confirmed_by_pod)
    return None if record.state.retired else Drain(record, dying=True)


def may_remove_lost(plan: Plan, pod: Pod, record: Record) -> bool:
    """Times are known only to the second, so a Lost claim may yet be the restarted process's. If
    that cannot be ruled out, the pod gets until the claims are released, or would be dropped."""
    started, lost_at = pod.running_since, record.lost_at
    if not record.busy or started is None or lost_at is None:
        return True
    earlier = record.claimed_by is not None and record.claimed_by < started
    return (
        earlier
        or lost_at < started + _SECOND
        or plan.has_passed(lost_at + LOST_FOR, "lost claims to be released")
    )


def _remove_unreadable(plan: Plan, view: View, records: list[Record]) -> None:
    """An unreadable record does not say where its pod is, so every cluster must be visible."""
    running = {pod.uid for _, pod in view.pods() if not pod.finished} if records else set()
    for record in records:
        if record.name in running or view.clusters[LOCAL].unsynced or hidden(view):
            plan.fault("RecordUnreadable", f"{record.unreadable}; correct it, or delete its pod")
        else:
            plan.add(Deregister(record))


def _out_of_reach(plan: Plan, records: list[Record], for_good: bool) -> None:
    """Their pods may be at work, so they get no more, and stay on record."""
    for record in records:
        if for_good and not record.state.retired:
            plan.add(Drain(record))
        elif record.state is WorkerState.ACTIVE:
            plan.add(Register(record.name, replace(record.info, state=WorkerState.UNREADY), record))


def _first_record(pod: Pod, cluster: str, terms: Terms) -> Step | None:
    if not pod.alive or not pod.ready or pod.released or pod.one_shot.used:
        return None
    state = WorkerState.DRAINING if pod.drain_started or terms.closing else WorkerState.ACTIVE
    return Register(pod.uid, _listing(pod, cluster, terms, state), None)


def _restarted_under_claim(pod: Pod, record: Record) -> bool:
    if not record.busy or pod.exits <= record.info.exits:
        return False
    # We may have missed a restart while it was idle. Then the claim is the new process's.
    claimed, started = record.claimed_by, pod.running_since
    return not (record.claims_are_dated and claimed and started and claimed > started)


def _listing(pod: Pod, cluster: str, terms: Terms, state: WorkerState) -> WorkerInfo:
    place = cluster, pod.name, pod.node, pod.address
    return WorkerInfo(pod.version, *place, terms.capacity, state, pod.exits, terms.one_shot)
