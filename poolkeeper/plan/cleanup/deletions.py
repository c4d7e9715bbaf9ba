"""Deregistrations that cannot be done at once. They are shown, and left to a workflow of their own.

No list of them has to be kept: whatever a registry has of ours that no pod accounts for is owed.
"""

from poolkeeper.plan.result import Deletion, Plan
from poolkeeper.plan.steps import (
    REGISTRY_LANE,
    Action,
    DeleteRunner,
    Deregister,
    deletion_failure_key,
)
from poolkeeper.plan.view import Pool, Record, Unknown, View

_FAILURES = (
    f"{REGISTRY_LANE}/{Action.DEREGISTER_WORKERS}",
    f"{REGISTRY_LANE}/{Action.UNREGISTER_RUNNERS}",
    deletion_failure_key(REGISTRY_LANE),
)


def owe_deregistrations(plan: Plan, view: View, pool: Pool) -> None:
    """Run once the deregistrations are planned."""
    if not pool.profile.has_external_records:
        return
    if isinstance(view.records, Unknown):
        dead = any(pod.finished and pod.one_shot.has_finalizer for _, pod in view.pods())
        recorded = any(d.target.endswith(_place(pool)) for d in pool.status.pending_deletions)
        if recorded or (view.records.cause and (dead or pool.deleted_at)):
            plan.deletions.append(Deletion(_all_dead(pool), view.records.cause, REGISTRY_LANE))
        return

    steps = [step for step in plan.of(Deregister) if step.record.registry == pool.registry_name]
    stuck = [step for step in steps if pool.has_runners and step.record.busy]
    for record in (step.record for step in steps if pool.has_runners):
        if record.busy or _is_recorded(pool, _one(pool, record)):
            cause = "GitHub says that it is running a job" if record.busy else ""
            plan.deletions.append(Deletion(_one(pool, record), cause, REGISTRY_LANE))
    undone = len(steps) > len(stuck) or any(not s.pod.alive for s in plan.of(DeleteRunner))
    failure = next(filter(None, map(pool.status.failures.get, _FAILURES)), None)
    if undone and (failure or _is_recorded(pool, _all_dead(pool))):
        plan.deletions.append(
            Deletion(_all_dead(pool), failure.message if failure else "", REGISTRY_LANE)
        )
        if failure:
            plan.fault(failure.reason, f"deregistering is being retried: {failure.message}")
    # The listing that shows when it can be deleted is free. Each refusal would cost a call.
    plan.withdraw(stuck)
    plan.hand_over([step for step in plan.of(Deregister) if _is_handed_over(pool, step)])


def _is_handed_over(pool: Pool, step: Deregister) -> bool:
    return step.record.registry == pool.registry_name and is_owed(pool, step.record)


def is_owed(pool: Pool, record: Record | None) -> bool:
    """Whether the status shows that a dead worker is still to be deregistered."""
    status = pool.status
    if _is_recorded(pool, _all_dead(pool)):
        return True
    beyond_the_shown = status.pending_deletions_total > len(status.pending_deletions)
    return record is not None and (
        _is_recorded(pool, _one(pool, record)) or (record.busy and beyond_the_shown)
    )


def _is_recorded(pool: Pool, target: str) -> bool:
    return any(deletion.target == target for deletion in pool.status.pending_deletions)


def _one(pool: Pool, record: Record) -> str:
    return f"runner {record.info.pod_name}{_place(pool)}"


def _all_dead(pool: Pool) -> str:
    return f"the workers that have ended{_place(pool)}"


def _place(pool: Pool) -> str:
    return f" in WorkerRegistry {pool.registry_name}"
