"""What the pool's status should say."""

from collections.abc import Sequence
from datetime import datetime

from poolkeeper.api import keys
from poolkeeper.api.status import Condition, DeletionKind, PendingDeletion, PoolStatus
from poolkeeper.plan import steps
from poolkeeper.plan.clusters.access import unreachable_clusters
from poolkeeper.plan.desired import DesiredState
from poolkeeper.plan.registration import certificate as expiry
from poolkeeper.plan.resources.apply import APPLYING
from poolkeeper.plan.resources.inventory import Inventory
from poolkeeper.plan.resources.limits import abridged
from poolkeeper.plan.result import Decisions, Flag, Plan, Problem, StatusUpdate, Wait
from poolkeeper.plan.rollout.pause import why_paused
from poolkeeper.plan.rollout.versions import Versions
from poolkeeper.plan.view import Pool, Unknown, View

_LINES_SHOWN = 5
DELETIONS_SHOWN = 20


def observed_status(
    view: View, pool: Pool, versions: Versions, desired: DesiredState, inventory: Inventory
) -> Decisions:
    """The fields that only a complete plan knows. After a partial plan they keep their values."""
    unreachable = unreachable_clusters(view)
    applied = {
        key: entry
        for key, entry in pool.status.applied.items()
        if key in inventory or key.partition("/")[0] in unreachable
    }
    fields = {"target_version": versions.target, "versions": list(desired.statuses)}
    yield StatusUpdate({**fields, "applied": abridged(applied, inventory.manifests)})
    yield from (StatusUpdate(desired.status_fields), Flag.COMPLETE)
    yield from [] if desired.leading else [APPLYING]


def write_status(view: View, pool: Pool, plan: Plan) -> Decisions:
    """Write the status if it is out of date, given all the other stages' decisions."""
    # Without the pool's finalizer, the only thing worth showing is a failure to add it.
    is_managed = keys.FINALIZER in pool.finalizers and not plan.of(steps.RemoveFinalizer)
    if plan.loading or not (is_managed or (plan.of(steps.AddFinalizer) and pool.status.failures)):
        return
    planned = {f"{step.lane}/{step.action}" for step in plan.steps}
    of_deletions = {step.deletion_failure_key for step in plan.of(steps.DeleteVersion)}
    of_deletions |= set(map(steps.deletion_failure_key, plan.deletion_lanes()))
    relevant = planned | of_deletions
    failures = {key: error for key, error in pool.status.failures.items() if key in relevant}
    certificate = expiry.certificate_of(view)
    ending = None
    if isinstance(certificate, expiry.ClientCertificate):
        ending = certificate.problem(plan.now)
        yield from expiry.watch_expiry(certificate, plan.now)
    # An expired certificate comes first, since it explains a failure to connect.
    expired = [ending] if ending and ending.reason == expiry.EXPIRED else []
    problems = dict.fromkeys([*expired, *plan.problems])
    for key in sorted(failures.keys() - of_deletions):
        action = key.rpartition("/")[2]
        retried = "" if action == steps.Action.CHECK_NEEDS else f"{action} is being retried: "
        problems[Problem(failures[key].reason, retried + failures[key].message)] = None
    yield from problems

    status = pool.status.model_copy(
        update={
            "observed_generation": pool.generation,
            "selector": keys.selector(view.ref.labels()),
            "workflow_id": view.ref.workflow_id,
            "failures": failures,
            **_pending_deletions(pool, plan),
            **plan.status_fields,
        }
    )
    for condition in _conditions(status, list(problems), _waits(pool, plan)):
        status = with_condition(status, *condition, pool.generation, plan.now)
    if not isinstance(certificate, Unknown):
        status = _with_warning(status, expiry.EXPIRING, ending, pool.generation, plan.now)
    status = _with_warning(status, "Paused", why_paused(pool), pool.generation, plan.now)
    # A link that merely differs waits for the next write, so replicas cannot fight over it.
    url = view.workflow_url or status.workflow_url
    if status != pool.status or (url and not status.workflow_url):
        moved = pool.profile.is_routed and status.current_version != pool.status.current_version
        yield steps.WriteStatus(status.model_copy(update={"workflow_url": url}), moved)


def report_only(view: View, problem: Problem, now: datetime) -> Plan:
    """The plan for a pool that cannot be planned: say so, and change nothing else."""
    pool = view.pool
    if not isinstance(pool, Pool) or pool.status.workflow_id not in (None, view.ref.workflow_id):
        return Plan(now, loading=True)
    status = pool.status.model_copy(update={"observed_generation": pool.generation})
    cause = problem.reason, problem.message, pool.generation, now
    for type_, is_true in (("Ready", False), ("Degraded", True)):
        status = with_condition(status, type_, is_true, *cause)
    # With `loading`, the deletion workflows are left as they are.
    write: list[steps.Step] = [] if status == pool.status else [steps.WriteStatus(status)]
    return Plan(now, write, problems=[problem], loading=True)


def with_condition(
    status: PoolStatus,
    type_: str,
    is_true: bool,
    reason: str,
    message: str,
    generation: int,
    now: datetime,
) -> PoolStatus:
    old, wanted = status.condition(type_), (reason, message, generation)
    same = old if old and old.status == str(is_true) else None
    if same and (same.reason, same.message, same.observed_generation) == wanted:
        return status
    new = Condition(
        type=type_,
        status="True" if is_true else "False",
        reason=reason,
        message=message,
        observed_generation=generation,
        last_transition_time=same.last_transition_time if same else now.replace(microsecond=0),
    )
    conditions = [new if c is old else c for c in status.conditions] + ([] if old else [new])
    return status.model_copy(update={"conditions": conditions})


def _with_warning(
    status: PoolStatus, type_: str, cause: Problem | None, generation: int, now: datetime
) -> PoolStatus:
    """A condition that the status has only while it is true, and that leaves Ready as it is."""
    if cause:
        return with_condition(status, type_, True, cause.reason, cause.message, generation, now)
    others = [condition for condition in status.conditions if condition.type != type_]
    return status.model_copy(update={"conditions": others})


def _pending_deletions(pool: Pool, plan: Plan) -> dict[str, object]:
    before = {row.key: row for row in pool.status.pending_deletions}
    # Only a complete plan knows which versions are still to be deleted.
    rows = [r for key, r in before.items() if key[0] is DeletionKind.VERSION and not plan.complete]
    for d in plan.deletions:
        since = plan.now.replace(microsecond=0)
        new = PendingDeletion(kind=d.kind, name=d.name, target=d.target, since=since)
        row = before.get(new.key, new)
        rows.append(row.model_copy(update={"last_error": d.cause or row.last_error}))
    rows.sort(key=lambda row: (row.since, row.target))
    return {"pending_deletions": rows[:DELETIONS_SHOWN], "pending_deletions_total": len(rows)}


def _waits(pool: Pool, plan: Plan) -> list[Wait]:
    first = [Wait("Deleting", "the pool is being deleted")] if pool.deleted_at else []
    if not plan.complete:
        return first + plan.waits if first else [Wait("Starting", "waiting to observe the pool")]
    others = sorted((w for w in plan.waits if w != APPLYING), key=lambda wait: wait.in_background)
    return (first or [wait for wait in plan.waits if wait == APPLYING]) + others


def _conditions(
    status: PoolStatus, problems: list[Problem], waits: list[Wait]
) -> list[tuple[str, bool, str, str]]:
    ready = True, "WorkersActive", f"{status.ready_replicas} Active"
    progressing = False, "Settled", ""
    degraded = False, "AsSpecified", ""
    if waits:
        progressing = not waits[0].in_background, waits[0].reason, _join(waits)
    if blocking := [wait for wait in waits if not wait.ready_meanwhile]:
        ready = False, blocking[0].reason, blocking[0].message
    if problems:
        degraded = True, problems[0].reason, _join(problems)
        ready = False, problems[0].reason, problems[0].message
    return [
        ("Ready", *ready),
        ("Progressing", *progressing),
        ("Degraded", *degraded),
        # Only the workflow writes this status, which proves that it runs.
        ("Stalled", False, "WorkflowRunning", ""),
    ]


def _join(lines: Sequence[Wait | Problem]) -> str:
    more = len(lines) - _LINES_SHOWN
    shown = [line.message for line in lines[:_LINES_SHOWN]]
    return "; ".join(shown + ([f"and {more} more"] if more > 0 else []))
