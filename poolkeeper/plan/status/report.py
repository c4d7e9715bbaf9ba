"""What the pool's status should say."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from poolkeeper.api import keys
from poolkeeper.api.status import Condition, PendingDeletion, PoolStatus
from poolkeeper.plan.clusters.access import hidden
from poolkeeper.plan.desired import DesiredState, Wait
from poolkeeper.plan.resources.apply import Inventory
from poolkeeper.plan.resources.limits import abridged
from poolkeeper.plan.result import Plan, Problem
from poolkeeper.plan.steps import Action, DeleteVersion, WriteStatus, deletion_failure_key
from poolkeeper.plan.view import Pool, View

_LINES_SHOWN = 5
DELETIONS_SHOWN = 20


@dataclass(frozen=True)
class Progress:
    """What the earlier stages found."""

    target: str | None
    layout: DesiredState
    inventory: Inventory
    applied: bool


def report(plan: Plan, view: View, pool: Pool, progress: Progress | None) -> None:
    """Plan a write if the status is out of date. Without `progress`, the last counts stay."""
    if plan.loading:
        return
    planned = {f"{step.lane}/{step.action}" for step in plan.steps}
    owed = {step.deletion_failure_key for step in plan.of(DeleteVersion)}
    owed |= {deletion_failure_key(lane) for lane in plan.deletion_lanes()}
    failures = {key: error for key, error in pool.status.failures.items() if key in planned | owed}
    for key in sorted(failures.keys() - owed):
        error = failures[key]
        action = key.rpartition("/")[2]
        retried = "" if action == Action.CHECK_NEEDS else f"{action} is being retried: "
        plan.fault(error.reason, retried + error.message)

    status = pool.status.model_copy(
        update={
            "observed_generation": pool.generation,
            "selector": keys.selector(view.ref.labels()),
            "workflow_id": view.ref.workflow_id,
            "failures": failures,
            **(_findings(view, pool, progress) if progress else {}),
            **_pending_deletions(plan, pool, router_unread=pool.profile.is_routed and not progress),
            **plan.findings,
        }
    )
    waits = _waits(pool, progress)
    for type_, holds, reason, message in _conditions(plan, status, waits):
        status = with_condition(status, type_, holds, reason, message, pool.generation, plan.now)
    # A link that merely differs waits for the next write, so replicas cannot fight over it.
    url = view.workflow_url or status.workflow_url
    if status != pool.status or (url and not status.workflow_url):
        plan.add(WriteStatus(status.model_copy(update={"workflow_url": url})))


def report_only(view: View, fault: Problem, now: datetime) -> Plan:
    """The plan for a pool that cannot be planned: say so, and change nothing else."""
    result, pool = Plan(now, problems=[fault], loading=True), view.pool
    if isinstance(pool, Pool) and pool.status.workflow_id in (None, view.ref.workflow_id):
        status, cause = pool.status, (fault.reason, fault.message, pool.generation, now)
        for type_, holds in (("Ready", False), ("Degraded", True)):
            status = with_condition(status, type_, holds, *cause)
        if status != pool.status:
            result.add(WriteStatus(status))
    return result


def with_condition(
    status: PoolStatus,
    type_: str,
    holds: bool,
    reason: str,
    message: str,
    generation: int,
    now: datetime,
) -> PoolStatus:
    old = status.condition(type_)
    unchanged = old is not None and old.status == str(holds)
    said = reason, message, generation
    if old and unchanged and (old.reason, old.message, old.observed_generation) == said:
        return status
    new = Condition(
        type=type_,
        status="True" if holds else "False",
        reason=reason,
        message=message,
        observed_generation=generation,
        last_transition_time=(
            old.last_transition_time if old and unchanged else now.replace(microsecond=0)
        ),
    )
    conditions = [new if c is old else c for c in status.conditions] + ([] if old else [new])
    return status.model_copy(update={"conditions": conditions})


def _findings(view: View, pool: Pool, progress: Progress) -> dict[str, object]:
    unseen = hidden(view)

    def is_kept(key: str) -> bool:
        return key in progress.inventory or key.partition("/")[0] in unseen

    applied = {key: receipt for key, receipt in pool.status.applied.items() if is_kept(key)}
    return {
        "target_version": progress.target,
        "versions": progress.layout.versions,
        "applied": abridged(applied, progress.inventory),
        **progress.layout.status,
    }


def _pending_deletions(plan: Plan, pool: Pool, *, router_unread: bool) -> dict[str, object]:
    before = {deletion.target: deletion for deletion in pool.status.pending_deletions}
    rows = [
        row for target, row in before.items() if router_unread and target.startswith("Temporal")
    ]
    for debt in plan.deletions:
        new = PendingDeletion(target=debt.target, since=plan.now.replace(microsecond=0))
        row = before.get(debt.target, new)
        rows.append(row.model_copy(update={"last_error": debt.cause or row.last_error}))
    rows.sort(key=lambda row: (row.since, row.target))
    return {"pending_deletions": rows[:DELETIONS_SHOWN], "pending_deletions_total": len(rows)}


def _waits(pool: Pool, progress: Progress | None) -> list[Wait]:
    waits = [Wait("Deleting", "the pool is being deleted")] if pool.deleted_at else []
    if progress is None:
        return waits or [Wait("Starting", "waiting to observe the pool")]
    if not pool.deleted_at and not (progress.applied and progress.layout.leading):
        waits.append(Wait("Applying", "applying the spec"))
    return waits + sorted(progress.layout.waits, key=lambda wait: wait.in_background)


def _conditions(
    plan: Plan, status: PoolStatus, waits: list[Wait]
) -> list[tuple[str, bool, str, str]]:
    ready = True, "WorkersActive", f"{status.ready_replicas} Active"
    progressing = False, "Settled", ""
    degraded = False, "AsSpecified", ""
    if waits:
        progressing = not waits[0].in_background, waits[0].reason, _join(waits)
    if blocking := [wait for wait in waits if not wait.ready_meanwhile]:
        ready = False, blocking[0].reason, blocking[0].message
    if plan.problems:
        degraded = True, plan.problems[0].reason, _join(plan.problems)
        ready = False, plan.problems[0].reason, plan.problems[0].message
    return [
        ("Ready", *ready),
        ("Progressing", *progressing),
        ("Degraded", *degraded),
        # Only the workflow writes this, which proves it. The watchers are who set it to True.
        ("Stalled", False, "WorkflowRunning", ""),
    ]


def _join(lines: Sequence[Wait | Problem]) -> str:
    more = len(lines) - _LINES_SHOWN
    shown = [line.message for line in lines[:_LINES_SHOWN]]
    return "; ".join(shown + ([f"and {more} more"] if more > 0 else []))
