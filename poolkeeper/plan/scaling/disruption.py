"""Replacing the workers on cordoned nodes, and those that a user has asked to drain.

They spend the rollout's budget: replacements start first, within `maxSurge`, and a worker is
drained only while the other Active workers stay within `maxUnavailable` of the size.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from poolkeeper.plan.desired import DesiredState, DesiredVersion
from poolkeeper.plan.result import Decision, Decisions, Wait
from poolkeeper.plan.rollout.surge import allowances
from poolkeeper.plan.scaling.scale_down import pick_for_removal
from poolkeeper.plan.steps import MarkForRemoval, count
from poolkeeper.plan.view import Pool, Unknown, View
from poolkeeper.plan.workers import WorkerPod


def replace_disrupted(view: View, pool: Pool, state: DesiredState) -> DesiredState:
    """Add the surge to the desired sizes, and mark the workers that can be spared."""
    decisions = [*state.decisions, *_report_unwatched_nodes(view, state)]
    budgets: dict[tuple[str, str], list[DesiredVersion]] = defaultdict(list)
    for desired in state.versions:
        # Under a router, one version's workers cannot do the work of another's.
        budgets[desired.cluster, desired.version if pool.profile.is_routed else ""].append(desired)
    resized = {}
    for (cluster, version), versions in budgets.items():
        if view.clusters[cluster].cordoned == Unknown():
            # Pods beyond the size may be replacements, so they stay until the nodes have been read.
            for desired in (
                d for d in versions if d.sizing.is_ours and d.size < len(d.group.serving)
            ):
                resized[cluster, desired.version] = replace(
                    desired, size=len(desired.group.serving)
                )
                decisions.append(Unknown())
        elif any(_disrupted(desired) for desired in versions):
            size = _size(versions[0]) if version else state.replicas_by_cluster.get(cluster, 0)
            for desired in _within_budget(pool, size, versions):
                resized[cluster, desired.version] = desired
                decisions += _mark(desired)
    versions = [resized.get((d.cluster, d.version), d) for d in state.versions]
    return replace(state, versions=versions, decisions=decisions)


def _within_budget(
    pool: Pool, size: int, versions: Sequence[DesiredVersion]
) -> Iterator[DesiredVersion]:
    surge, unavailable = allowances(size, pool.spec.rollout)
    if not all(desired.sizing.is_ours for desired in versions):
        # Only the version's own autoscaler may add pods, and only a user may take its last one.
        is_requested = any(w.pod.drain_requested for d in versions for w in _disrupted(d))
        surge, unavailable = 0, int(size > 1 or is_requested)
    staying = [_staying(desired) for desired in versions]
    lacking = size - unavailable - sum(worker.active for workers in staying for worker in workers)
    room = size + surge - sum(desired.size for desired in versions)
    for desired, others in zip(versions, staying, strict=True):
        # An idle worker is gone soonest, so the busy ones are those that wait.
        active = sorted((w for w in _disrupted(desired) if w.active), key=lambda w: not w.busy)
        kept = active[: max(min(lacking, _size(desired)), 0)]
        extra = max(min(len(kept), room), 0) if surge else 0
        lacking, room = lacking - len(kept), room - extra
        total = max(desired.size + extra, len(kept) + len(others) if surge else 0)
        yield replace(desired, size=total, postponed=frozenset(w.pod.uid for w in kept))


def _mark(desired: DesiredVersion) -> Iterator[Decision]:
    for worker in _disrupted(desired):
        if worker.pod.uid not in desired.postponed:
            yield MarkForRemoval(desired.cluster, worker.pod)
    if desired.postponed:
        reasons = sorted({worker.pod.waiting_reason for worker in desired.group.serving} - {""})
        cause = f" ({', '.join(reasons[:3])})" if reasons else ""
        message = (
            f"waiting for replacements to become Active{cause}, before draining"
            f" {count(len(desired.postponed), 'worker')} within rollout.maxUnavailable"
        )
        yield Wait("WaitingForReplacements", message, ready_meanwhile=True)


def _disrupted(desired: DesiredVersion) -> list[WorkerPod]:
    return [worker for worker in desired.group.serving if worker.disrupted]


def _staying(desired: DesiredVersion) -> list[WorkerPod]:
    removed = set(pick_for_removal(desired) if desired.sizing.is_ours else ())
    return [w for w in desired.group.serving if not w.disrupted and w not in removed]


def _size(desired: DesiredVersion) -> int:
    deployment = desired.group.deployment
    return deployment.replicas if deployment and not desired.sizing.is_ours else desired.size


def _report_unwatched_nodes(view: View, state: DesiredState) -> Decisions:
    for cordoned in (view.clusters[name].cordoned for name in sorted(state.clusters)):
        if isinstance(cordoned, Unknown) and cordoned.cause:
            message = f"cordons go unnoticed: {cordoned.cause}"
            yield Wait("Settled", message, ready_meanwhile=True, in_background=True)
