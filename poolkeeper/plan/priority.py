"""Which pools wait in the fair queue, when more pools have work than may do it at once."""

from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import Apply
from poolkeeper.plan.view import Pool, View


def is_degraded(plan: Plan) -> bool:
    """A degraded pool takes no slot in the queue, since it would only hold others up."""
    return bool(plan.problems or plan.deletions)


def can_wait(plan: Plan) -> bool:
    """Whether other pools may go first."""
    is_urgent = plan.deadline_running or any(step.is_urgent for step in plan.steps)
    return bool(plan.steps) and not (is_urgent or is_degraded(plan))


def yields_slot(view: View, plan: Plan) -> bool:
    """After its first apply a new pool waits for Kubernetes' controllers, so it rejoins the queue
    and later does the rest in one pass. A pool that shows Stalled clears that condition first."""
    pool = view.pool
    if not isinstance(pool, Pool) or pool.status.workflow_id or view.records:
        return False
    is_applied = bool(pool.status.applied) and not plan.of(Apply)
    return is_applied and not pool.status.is_true("Stalled") and can_wait(plan)
