"""What the pool's status should say."""

from dataclasses import dataclass
from datetime import datetime

from poolkeeper.api import marks
from poolkeeper.api.pool import Condition, PoolStatus, VersionStatus
from poolkeeper.plan.census import Census
from poolkeeper.plan.inventory import Inventory
from poolkeeper.plan.plan import Plan
from poolkeeper.plan.rollout import Versions
from poolkeeper.plan.steps import WriteStatus, count
from poolkeeper.plan.view import Pool, View

_FAULTS_SHOWN = 5


@dataclass(frozen=True)
class Progress:
    """What the earlier stages found."""

    versions: Versions
    census: Census
    running: list[str]
    inventory: Inventory
    applied: bool


@dataclass(frozen=True)
class _Wait:
    reason: str
    message: str
    ready_meanwhile: bool = False


def report(plan: Plan, view: View, pool: Pool, progress: Progress | None) -> None:
    """Plan a write if the status is out of date. Without `progress`, the last counts stay."""
    if plan.loading:
        return
    planned = {f"{step.lane}/{step.action}" for step in plan.steps}
    failures = {key: error for key, error in pool.status.failures.items() if key in planned}
    for key, error in sorted(failures.items()):
        plan.fault("ActivityFailing", f"{key.rpartition('/')[2]} is being retried: {error}")

    status = pool.status.model_copy(
        update={
            "observed_generation": pool.generation,
            "selector": marks.selector(view.ref.labels()),
            "workflow_id": view.ref.workflow_id,
            "failures": failures,
            **(_counts(pool, progress) if progress else {}),
        }
    )
    waits = _waits(pool, progress)
    for type_, holds, reason, message in _conditions(plan, pool, status, waits):
        status = with_condition(status, type_, holds, reason, message, plan.now)
    if status != pool.status:
        plan.add(WriteStatus(status))


def with_condition(
    status: PoolStatus, type_: str, holds: bool, reason: str, message: str, now: datetime
) -> PoolStatus:
    old = status.condition(type_)
    unchanged = old is not None and old.status == str(holds)
    new = Condition(
        type=type_,
        status="True" if holds else "False",
        reason=reason,
        message=message,
        observed_generation=status.observed_generation,
        last_transition_time=(
            old.last_transition_time if old and unchanged else now.replace(microsecond=0)
        ),
    )
    conditions = [new if c is old else c for c in status.conditions] + ([] if old else [new])
    return status.model_copy(update={"conditions": conditions})


def _counts(pool: Pool, progress: Progress) -> dict[str, object]:
    versions, census = progress.versions, progress.census
    old_still_serves = any(census.serving(v) for v in census.versions if v != versions.leading)
    current = versions.current
    if current is None or (_is_up(pool, progress) and not old_still_serves):
        current = versions.leading

    rows = []
    for name in progress.running:
        members, serving = census.members(name), census.serving(name)
        state = "Ramping" if name == versions.leading else "Draining"
        rows.append(
            VersionStatus(
                name=name,
                state="Current" if name == current else state,
                replicas=len(serving),
                ready_replicas=sum(member.active for member in serving),
                draining_replicas=len(members) - len(serving),
            )
        )
    return {
        "replicas": sum(row.replicas for row in rows),
        "ready_replicas": sum(row.ready_replicas for row in rows),
        "draining_replicas": sum(row.draining_replicas for row in rows),
        "current_version": current,
        "target_version": versions.target,
        "versions": rows,
        "applied": {k: v for k, v in pool.status.applied.items() if k in progress.inventory},
    }


def _is_up(pool: Pool, progress: Progress) -> bool:
    """Whether the leading version has shown that it can run."""
    serving = progress.census.serving(progress.versions.leading or "")
    return not pool.spec.replicas or any(member.active for member in serving)


def _waits(pool: Pool, progress: Progress | None) -> list[_Wait]:
    waits = [_Wait("Deleting", "the pool is being deleted")] if pool.deleted_at else []
    if progress is None:
        return waits or [_Wait("Starting", "waiting to observe the pool")]

    census, leading = progress.census, progress.versions.leading
    if not pool.deleted_at:
        if leading is None or not progress.applied:
            waits.append(_Wait("Applying", "applying the spec"))
        if old := sum(len(census.serving(v)) for v in census.versions if v != leading):
            waits.append(_Wait("RollingOut", f"replacing {count(old, 'worker')} with {leading}"))
        if leading is not None:
            waits += _size_waits(pool.spec.replicas, leading, census)

    members = (member for version in census.versions for member in census.members(version))
    leaving = [member for member in members if member.leaving]
    if busy := sum(member.busy for member in leaving):
        limit = pool.spec.drain.timeout
        message = f"waiting for {count(busy, 'busy worker')} to finish"
        message += f", each for at most {limit}" if limit else ""
        waits.append(_Wait("WaitingForBusyWorkers", message, ready_meanwhile=True))
    elif leaving:
        waits.append(_Wait("RemovingPods", f"removing {count(len(leaving), 'pod')}", True))
    elif any(version != leading for version in progress.running):
        waits.append(_Wait("RemovingPods", "waiting for pods to stop", ready_meanwhile=True))
    return waits


def _size_waits(replicas: int, version: str, census: Census) -> list[_Wait]:
    serving = census.serving(version)
    if len(serving) > replicas:
        return [_Wait("ScalingDown", f"choosing {count(len(serving) - replicas, 'worker')} to go")]
    if missing := replicas - sum(member.active for member in serving):
        message = f"waiting for {count(missing, 'worker')} of {version} to become Active"
        if obstacles := sorted({member.pod.obstacle for member in serving} - {""}):
            message += f" ({', '.join(obstacles[:3])})"
        return [_Wait("WaitingForPods", message)]
    return []


def _conditions(
    plan: Plan, pool: Pool, status: PoolStatus, waits: list[_Wait]
) -> list[tuple[str, bool, str, str]]:
    ready = True, "WorkersActive", f"{status.ready_replicas} of {pool.spec.replicas} Active"
    progressing = False, "Settled", ""
    degraded = False, "AsSpecified", ""
    if waits:
        progressing = True, waits[0].reason, "; ".join(wait.message for wait in waits)
    if blocking := [wait for wait in waits if not wait.ready_meanwhile]:
        ready = False, blocking[0].reason, blocking[0].message
    if plan.faults:
        messages = [fault.message for fault in plan.faults[:_FAULTS_SHOWN]]
        if more := len(plan.faults) - len(messages):
            messages.append(f"and {more} more")
        degraded = True, plan.faults[0].reason, "; ".join(messages)
        ready = False, plan.faults[0].reason, plan.faults[0].message
    return [
        ("Ready", *ready),
        ("Progressing", *progressing),
        ("Degraded", *degraded),
        # Only the workflow writes this, which proves it. The watchers are who set it to True.
        ("Stalled", False, "WorkflowRunning", ""),
    ]
