"""The rollout stage where single workers are registered: a version's share is its replicas."""

from dataclasses import dataclass
from datetime import timedelta

from poolkeeper.api.names import LOCAL
from poolkeeper.api.rollout import Gate
from poolkeeper.plan.clusters.access import is_wanted
from poolkeeper.plan.clusters.placement import divide, hand_over, weights_now
from poolkeeper.plan.desired import DesiredState, Wait, missing_workers, version_status
from poolkeeper.plan.result import Plan
from poolkeeper.plan.rollout.state_machine import Pending, follow
from poolkeeper.plan.rollout.surge import Aim, portion, share_out
from poolkeeper.plan.rollout.versions import Versions
from poolkeeper.plan.routing import VersionState
from poolkeeper.plan.scaling.crash_back_off import back_off
from poolkeeper.plan.scaling.size import size_of
from poolkeeper.plan.steps import count
from poolkeeper.plan.view import Pool, View
from poolkeeper.plan.workers import WorkersByVersion
from poolkeeper.plan.workloads.base import DesiredVersion, DrainDeadline, Workload, is_running
from poolkeeper.plan.workloads.deployments import Deployments
from poolkeeper.plan.workloads.one_shot import OneShots


@dataclass(frozen=True)
class _Replicas:
    """A rollout's track."""

    version: str
    desired: int
    census: WorkersByVersion
    proven: bool
    unsynced: bool
    """Every cluster that should have workers is out of reach."""

    @property
    def skips_steps(self) -> bool:
        return self.proven or not (self.desired or self.unsynced)

    @property
    def ready(self) -> int:
        return sum(member.active for member in self.census.serving(self.version))

    def reach(self, percent: int) -> Pending | None:
        if self.unsynced:
            return Pending("a cluster to be reachable", timed=False)
        lacking = missing_workers(portion(self.desired, percent), self.version, self.census)
        if lacking is None:
            return None
        # If all that it was given room for are Active, it is old workers that hold it up.
        draining = len(self.census.members(self.version)) - len(self.census.serving(self.version))
        if self.ready < self.census.footprint(self.version) - draining:
            return Pending(lacking)
        return Pending(f"room within rollout.maxSurge, and then {lacking}", timed=False)

    def pass_gate(self, gate: Gate) -> Pending:
        return Pending("its gate to be removed, since only Temporal can run one", timed=False)


def lay_out(
    plan: Plan, view: View, pool: Pool, versions: Versions, census: WorkersByVersion
) -> DesiredState:
    total = size_of(plan, view, pool, census)
    shares, sizes = _place(plan, view, pool, total, census)
    seen = [
        name for name, cluster in view.clusters.items() if name == LOCAL or not cluster.unsynced
    ]
    desired = sum(shares.get(name, 0) for name in seen)
    proven = {version.name for version in pool.status.versions if version.was_current}
    target, current = versions.accepted, _current(pool, versions, census)
    layout = DesiredState(
        _workload(plan, view, pool, versions), target, census=census, shares=sizes
    )

    percent, rollout = 100, None
    if target and current and target != current and not pool.deleted_at:
        track = _Replicas(target, desired, census, target in proven, unsynced=total > desired == 0)
        course = follow(plan, pool, target, track)
        percent, rollout, layout.waits = course.state.percent, course.state, course.waits
        old_still_serves = any(census.serving(v) for v in census.versions if v != target)
        is_up = course.track.ready or not total
        if course.state.step == course.last_step and percent and is_up and not old_still_serves:
            current, rollout, layout.waits = target, None, []
    current = current or target
    if target is None or not percent:
        layout.leading, percent = current, 100

    kept = set() if pool.deleted_at else set(filter(None, (layout.leading, current)))
    for cluster in sorted(seen):
        aim = Aim(sizes.get(cluster, 0), layout.leading, percent, current)
        for name, size in sorted(share_out(aim, pool.spec.rollout, census.within(cluster)).items()):
            order = DesiredVersion(
                cluster, name, size, census.group(cluster, name), replaced=name != aim.leading
            )
            if (name in kept and is_wanted(view, cluster)) or is_running(plan, order):
                layout.orders.append(order)

    for name in sorted(kept | {order.version for order in layout.orders}):
        state = VersionState.RAMPING if name == layout.leading else VersionState.DRAINING
        state = VersionState.CURRENT if name == current else state
        was_current = name == current or name in proven
        layout.versions.append(version_status(name, state, census, was_current=was_current))
    layout.status = {"current_version": current, "rollout": rollout, **_totals(layout)}
    if rollout is None and current and not pool.deleted_at:
        layout.waits += _size_waits({n: shares.get(n, 0) for n in seen}, current, census)
    layout.waits += _removal_waits(pool, layout, census)
    if _hangs_on_claims(pool, census):
        plan.poll(timedelta())
    return layout


def _place(
    plan: Plan, view: View, pool: Pool, total: int, census: WorkersByVersion
) -> tuple[dict[str, int], dict[str, int]]:
    """Each cluster's share, and what it should have for now, while workers are moving."""
    weights = weights_now(plan, view, pool)
    if view.clusters.keys() == weights.keys() == {LOCAL}:
        return {LOCAL: total}, {LOCAL: total}
    serving = {
        name: [member for group in census.within(name).groups.values() for member in group.serving]
        for name in view.clusters
    }
    # Demand counts the busy wherever they are, so their clusters must have room for them.
    busy = {name: sum(member.busy for member in serving[name]) for name in weights}
    fits = pool.spec.autoscale is not None and sum(busy.values()) <= total
    shares = divide(total, weights, busy if fits else {})
    ready = {name: sum(member.active for member in members) for name, members in serving.items()}
    had = {}
    for row in pool.status.clusters:
        if row.name in view.clusters and view.clusters[row.name].unsynced:
            ready[row.name] = row.replicas
        elif row.name in view.clusters:
            had[row.name] = row.share
    return shares, hand_over(shares, had, ready)


def workload_to_render(view: View, pool: Pool) -> Workload:
    """For listing a pool's objects without steering its pods."""
    if pool.spec.is_one_shot:
        return OneShots(view, pool, {})
    return Deployments(DrainDeadline(None, pool.deleted_at))


def _workload(plan: Plan, view: View, pool: Pool, versions: Versions) -> Workload:
    if pool.spec.is_one_shot:
        return OneShots(view, pool, versions.templates, back_off(plan, view, pool))
    return Deployments(DrainDeadline(pool.spec.drain.patience, pool.deleted_at))


def _hangs_on_claims(pool: Pool, census: WorkersByVersion) -> bool:
    """Whether a claim or a release could change the plan."""
    spec = pool.spec
    each_counts = spec.is_one_shot or spec.protects_busy or spec.autoscale is not None
    members = (member for group in census.groups.values() for member in group.members)
    return any(each_counts or member.leaving for member in members)


def _current(pool: Pool, versions: Versions, census: WorkersByVersion) -> str | None:
    """The last version that was rolled out in full."""
    if pool.status.current_version in {*census.versions, *versions.templates}:
        return pool.status.current_version
    # Status is not in a backup, so the version with the most workers stands in.
    running = [version for version in census.versions if census.serving(version)]
    return max(running, key=lambda version: len(census.serving(version)), default=None)


def _totals(layout: DesiredState) -> dict[str, int]:
    fields = ("replicas", "ready_replicas", "draining_replicas")
    return {field: sum(getattr(row, field) for row in layout.versions) for field in fields}


def _size_waits(shares: dict[str, int], current: str, census: WorkersByVersion) -> list[Wait]:
    waits = []
    for cluster, share in sorted(shares.items()):
        there, where = census.within(cluster), f" in {cluster}" if len(shares) > 1 else ""
        excess = sum(len(there.serving(version)) for version in there.versions) - share
        if lacking := missing_workers(share, current, there):
            waits.append(Wait("WaitingForPods", f"waiting for {lacking}{where}"))
        elif excess > 0:
            waits.append(Wait("ScalingDown", f"choosing {count(excess, 'worker')} to go{where}"))
    return sorted(waits, key=lambda wait: wait.reason != "WaitingForPods")


def _removal_waits(pool: Pool, layout: DesiredState, census: WorkersByVersion) -> list[Wait]:
    leaving = [m for version in census.versions for m in census.members(version) if m.leaving]
    if busy := sum(member.busy for member in leaving):
        limit = pool.spec.drain.timeout
        message = f"waiting for {count(busy, 'busy worker')} to finish"
        message += f", each for at most {limit}" if limit else ""
        return [Wait("WaitingForBusyWorkers", message, ready_meanwhile=True)]
    if leaving:
        return [Wait("RemovingPods", f"removing {count(len(leaving), 'pod')}", True)]
    if any(row.state == VersionState.DRAINING for row in layout.versions):
        return [Wait("RemovingPods", "waiting for pods to stop", ready_meanwhile=True)]
    return []
