"""Which workers are asked whether they are busy, and which are told to take no new job."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from poolkeeper.plan.busy.check import has_answered, is_required, source_key
from poolkeeper.plan.busy.reports import SourceKind
from poolkeeper.plan.desired import DesiredState, DesiredVersion
from poolkeeper.plan.result import Ask, Decisions
from poolkeeper.plan.steps import RecordProcesses, StopIntake
from poolkeeper.plan.view import Pod, Pool

AT_ONCE = timedelta()
_FOLLOW_EVERY = timedelta(seconds=2)
_FOLLOWED_PER_SECOND = 40
_CHECK_REGISTRY_EVERY = timedelta(seconds=5)
_SAMPLE_SIZE = 3
_RAREST_SAMPLE, _RAREST_OPTIONAL_SAMPLE = timedelta(seconds=30), timedelta(minutes=10)


def ask_workers(pool: Pool, state: DesiredState, now: datetime) -> Decisions:
    """At rest nobody is asked, unless the pool protects or counts its busy workers."""
    sources = pool.profile.busy_sources
    if not (sources or pool.spec.drain.stop_intake):
        return
    for desired in state.versions:
        for pod in _awaited(desired):
            yield from (Ask(source, desired.cluster, pod, AT_ONCE) for source in sources)
        for worker in desired.group.members:
            if check := worker.check:
                yield from (StopIntake(desired.cluster, worker.pod, kind) for kind in check.stops)
                if check.processes not in (0, worker.pod.processes) and not check.drained:
                    yield RecordProcesses(desired.cluster, worker.pod, check.processes)

    pods = ((d.cluster, worker.pod) for d in state.versions for worker in d.group.members)
    running = [(cluster, pod) for cluster, pod in pods if pod.started_at]
    if pool.profile.protects_busy or pool.spec.autoscale:
        every = max(_FOLLOW_EVERY, timedelta(seconds=len(running) / _FOLLOWED_PER_SECOND))
        yield from (Ask(source, *where, every) for source in sources for where in running)
    if SourceKind.REGISTRY in sources and _is_starting_a_version(pool, state):
        # One pod's report shows an outage, during which the rollout's deadline must not run.
        members = ((d.cluster, worker.pod) for d in state.versions for worker in d.group.members)
        yield Ask(SourceKind.REGISTRY, *next(iter(running or members)), _CHECK_REGISTRY_EVERY)
    yield from _sample(pool, running, state.leading, now)


def _is_starting_a_version(pool: Pool, state: DesiredState) -> bool:
    rollout = None if pool.profile.is_routed else pool.status.rollout
    return rollout is not None and not all(w.active for w in state.workers.serving(rollout.version))


def _awaited(desired: DesiredVersion) -> Iterator[Pod]:
    """The pods that drain, that a scale-down chooses among, or that a ReplicaSet would pick."""
    members = desired.group.members
    is_choosing = desired.has_choice and desired.sizing.is_ours
    is_draining = any(worker.leaving for worker in members)
    for worker in members:
        is_awaited = worker.leaving or is_choosing or (is_draining and not worker.pod.ready)
        if is_awaited and worker.pod.started_at:
            yield worker.pod


def _sample(
    pool: Pool, running: list[tuple[str, Pod]], leading: str | None, now: datetime
) -> Decisions:
    """Ask a few pods until each source has answered once, so that a mistake shows before the first
    scale-down. The longer a pod has been silent, the more rarely it is asked."""
    for source in pool.profile.busy_sources:
        silent = [where for where in running if not has_answered(pool, source, where[1].version)]
        taken = Counter[str]()
        for cluster, pod in sorted(silent, key=lambda w: (w[1].version != leading, w[1].name)):
            taken[key := source_key(pool, source, pod.version)] += 1
            if taken[key] <= _SAMPLE_SIZE:
                is_needed = is_required(pool, source, pod.version)
                rarest = _RAREST_SAMPLE if is_needed else _RAREST_OPTIONAL_SAMPLE
                yield Ask(source, cluster, pod, min((now - (pod.started_at or now)) / 5, rarest))
