"""What a spec would come to, set against what there is. Nothing here is carried out."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from poolkeeper.api import keys
from poolkeeper.api.connection import Connection
from poolkeeper.api.kinds import DEPLOYMENT
from poolkeeper.api.names import LOCAL
from poolkeeper.api.pool import Sunset
from poolkeeper.api.status import VersionStatus
from poolkeeper.plan.clusters.placement import divide
from poolkeeper.plan.desired import DesiredState
from poolkeeper.plan.registration.binding import bind, check_fields
from poolkeeper.plan.resources.apply import Inventory, existing, is_as_applied
from poolkeeper.plan.resources.inventory import take_inventory
from poolkeeper.plan.result import Plan
from poolkeeper.plan.rollout.by_replicas import workload_to_render
from poolkeeper.plan.rollout.routing_query import connection_of
from poolkeeper.plan.rollout.versions import Versions, identify
from poolkeeper.plan.routing import VersionState
from poolkeeper.plan.scaling.size import size_of
from poolkeeper.plan.steps import Manifest, count, object_key
from poolkeeper.plan.view import Pool, Unknown, View
from poolkeeper.plan.workers import WorkersByVersion, group_workers
from poolkeeper.plan.workloads.base import DesiredVersion, Sizing, surplus
from poolkeeper.plan.workloads.routed_deployments import RoutedDeployments, orders_for


@dataclass(frozen=True)
class Change:
    action: str
    """create, change, scale, roll out, place, drain or delete."""
    subject: str
    detail: str = ""


@dataclass
class Preview:
    changes: list[Change] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    to_apply: list[Manifest] = field(default_factory=list)
    """For the caller to try in a dry run."""


def preview(view: View, pool: Pool, now: datetime) -> Preview:
    """`view` is read live, and `pool` has the new spec."""
    view, plan = replace(view, pool=pool), Plan(now)
    if pool.profile.registry_type is None:
        if (binding := bind(plan, view, pool)) is None:
            return Preview(problems=[fault.message for fault in plan.problems])
        pool = replace(pool, status=pool.status.model_copy(update={"registry": binding}))
        view = replace(view, pool=pool)
    check_fields(plan, pool)
    census, revisions = group_workers(view), view.revisions
    assert not isinstance(census, Unknown) and not isinstance(revisions, Unknown)
    target = identify(plan, pool, revisions).target
    connection = _connection(plan, view, pool)
    result = Preview()
    if target is not None and not plan.problems:
        layout = _end_state(plan, view, pool, target, census, connection)
        templates = {version: revision.template for version, revision in revisions.items()}
        versions = Versions(target, {**templates, target: pool.spec.template})
        # Objects of scope Pool are shown as they will be once the target is current.
        after = replace(pool, status=pool.status.model_copy(update={"current_version": target}))
        inventory = take_inventory(plan, view, after, versions, layout)
        _applies(result, view, pool, inventory)
        result.changes += _rollout(pool, target)
        nothing_here = DesiredVersion(LOCAL, target, 0, census.group(LOCAL, target))
        result.changes += _sizes_and_drains(pool, next(iter(layout.orders), nothing_here), census)
        result.changes += _placements(pool, layout.shares)
        result.changes += _deletions(view, pool, inventory, target)
    result.problems = [fault.message for fault in plan.problems]
    return result


def _connection(plan: Plan, view: View, pool: Pool) -> Connection | None:
    if not pool.profile.is_routed:
        return None
    wanted, used = connection_of(view, pool), pool.status.connection
    if isinstance(wanted, Unknown):
        plan.cannot_see(wanted)
        return None
    # Which of the Secret's keys are needed shows only by connecting.
    same = used and wanted.model_copy(update={"secret_keys": used.secret_keys}) == used
    return used if same else wanted


def _end_state(
    plan: Plan,
    view: View,
    pool: Pool,
    target: str,
    census: WorkersByVersion,
    connection: Connection | None,
) -> DesiredState:
    rows = [VersionStatus(name=target, state=VersionState.CURRENT)]
    if not pool.profile.is_routed:
        shares = divide(size_of(plan, view, pool, census), pool.spec.weights)
        order = DesiredVersion(LOCAL, target, shares.get(LOCAL, 0), census.group(LOCAL, target))
        orders = [order] if LOCAL in shares else []
        return DesiredState(workload_to_render(view, pool), target, orders, rows, shares=shares)
    orders = orders_for(plan, view, pool, census, target, pool.status.current_version, at_least=0)
    shares = divide(pool.spec.replicas, pool.spec.weights)
    return DesiredState(
        RoutedDeployments(connection), target, orders, rows, connection=connection, shares=shares
    )


def _placements(pool: Pool, shares: dict[str, int]) -> list[Change]:
    """Other clusters are not contacted, so this goes by the status."""
    before = {row.name: row.share for row in pool.status.clusters}
    return [
        Change("place", f"cluster {name}", f"from {before.get(name, 0)} to {shares.get(name, 0)}")
        for name in sorted({*before, *shares} - {LOCAL})
        if before.get(name) != shares.get(name)
    ]


def _applies(result: Preview, view: View, pool: Pool, inventory: Inventory) -> None:
    for manifest in inventory.manifests.values():
        exists = view.clusters[manifest.cluster].find(manifest.kind, manifest.name) is not None
        if exists and is_as_applied(view, pool, manifest):
            continue
        detail = ""
        if manifest.kind == DEPLOYMENT and manifest.first_replicas is not None:
            pods = count(manifest.first_replicas, "pod")
            detail = "its pods are replaced if their settings change" if exists else pods
        subject = f"{manifest.kind.name} {manifest.name}"
        result.changes.append(Change("change" if exists else "create", subject, detail))
        result.to_apply.append(manifest)


def _rollout(pool: Pool, target: str) -> list[Change]:
    current, policy = pool.status.current_version, pool.spec.rollout
    if current == target or (current is None and not pool.profile.is_routed):
        return []
    proven = any(row.name == target and row.was_current for row in pool.status.versions)
    stages = [f"gate {policy.gate.workflow_type}"] if policy.gate and not proven else []
    promoted, rollout = pool.requests.get(keys.PROMOTE) == target, pool.status.rollout
    failed = rollout is not None and rollout.version == target and rollout.failure is not None
    if failed or pool.requests.get(keys.ABORT) == target:
        stages.insert(0, "wait for `poolkeeper retry`")
    if policy.strategy == "Manual" and not promoted:
        stages.append("wait for `poolkeeper promote`")
    for step in policy.steps or () if current and not (proven or promoted) else ():
        gate = f" and gate {step.gate.workflow_type}" if step.gate else ""
        stages.append(f"{step.percent}% for {step.pause}{gate}")
    subject = f"{target} in place of {current}" if current else target
    return [Change("roll out", subject, ", then ".join([*stages, "100%"]))]


def _sizes_and_drains(pool: Pool, order: DesiredVersion, census: WorkersByVersion) -> list[Change]:
    changes = []
    size = len(order.group.serving)
    if order.group.deployment and order.sizing is Sizing.FIXED and size != order.size:
        name = order.group.deployment.name
        changes.append(Change("scale", f"Deployment {name}", f"from {size} to {order.size}"))
    if pool.spec.is_one_shot and order.size > size:
        changes.append(Change("create", f"{count(order.size - size, 'pod')} of {order.version}"))
    old = [version for version in census.versions if version != order.version]
    if pool.profile.is_routed:
        routed = (VersionState.CURRENT, VersionState.RAMPING)
        running = (r.name for r in pool.status.versions if r.name in old and r.state in routed)
        until = "it runs until its pinned workflows have finished"
        return changes + [Change("drain", f"version {version}", until) for version in running]

    limit = f", for at most {pool.spec.drain.timeout}" if pool.spec.drain.timeout else ""
    for member in [*surplus(order), *(m for version in old for m in census.serving(version))]:
        detail = f"busy, so it is waited for{limit}" if member.busy else "idle"
        if (
            pool.profile.has_external_records
        ):  # Which is not asked, so the operator may choose other pods.
            detail = f"or an idler one; if busy it is waited for{limit}"
        changes.append(Change("drain", f"Pod {member.pod.name}", detail))
    return changes


def _deletions(view: View, pool: Pool, inventory: Inventory, target: str) -> list[Change]:
    delay = (pool.spec.sunset or Sunset()).delete_after
    changes = []
    for cluster, kind, found in existing(view):
        if object_key(cluster, kind, found.name) in inventory:
            continue
        when = ""
        if found.version not in ("", target):
            when = f"{delay} after" if pool.profile.is_routed else "once"
            when += f" {found.version} has drained"
        changes.append(Change("delete", f"{kind.name} {found.name}", when))
    return changes
