"""Which pools wait their turn, when more have work than may do it at once."""

from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import Apply
from poolkeeper.plan.view import Pool, View


def is_degraded(plan: Plan) -> bool:
    """Such a pool takes no place in the line, which it would only hold up."""
    return bool(plan.problems or plan.deletions)


def can_wait(plan: Plan) -> bool:
    """Whether other pools may go first."""
    is_urgent = plan.deadline_running or any(step.is_urgent for step in plan.steps)
    return bool(plan.steps) and not (is_urgent or is_degraded(plan))


def yields_slot(view: View, plan: Plan) -> bool:
    """What follows a first apply is up to Kubernetes' controllers. Rather than trail behind them
    step by step, a new pool goes to the back of the line, and then does the rest in one go.
    One that says it is stalled puts that right first."""
    pool = view.pool
    if not isinstance(pool, Pool) or pool.status.workflow_id or view.records:
        return False
    if (stalled := pool.status.condition("Stalled")) and stalled.status == "True":
        return False
    return bool(pool.status.applied) and not plan.of(Apply) and can_wait(plan)
