"""How many workers a pool should have."""

from datetime import datetime, timedelta

from poolkeeper.api.model import parse_duration
from poolkeeper.api.pool import Autoscale
from poolkeeper.api.status import AutoscaleStatus
from poolkeeper.api.systems.github import GITHUB_WEBHOOK_SECRET, GitHubRegistry
from poolkeeper.plan.registration.runners import runner_labels
from poolkeeper.plan.result import Plan
from poolkeeper.plan.view import Pool, Unknown, View
from poolkeeper.plan.workers import WorkersByVersion

# Demand that flickers restarts the delay only this often, so that it costs few writes.
_RESTARTS_PER_DELAY = 10
_QUEUE_LAG = timedelta(seconds=20)


def size_of(plan: Plan, view: View, pool: Pool, census: WorkersByVersion) -> int:
    policy = pool.spec.autoscale
    if policy is None or pool.deleted_at:
        plan.findings["autoscale"] = None
        return 0 if pool.deleted_at else pool.spec.replicas
    queued = _queued_jobs(plan, view, pool)
    spare = int(queued is None) if policy.spare is None else policy.spare
    if queued is None and not spare and policy.min < policy.max:
        mend = "give its registry a webhook or poll, or set" if pool.has_runners else "set"
        plan.fault(
            "NoDemandSource",
            f"the pool can never see demand beyond its busy workers; {mend} spec.autoscale.spare"
            " to 1 or more",
        )
    busy = sum(member.busy for group in census.groups.values() for member in group.serving)
    state = pool.status.autoscale or AutoscaleStatus(size=pool.spec.replicas)
    demand, memory = busy + spare, dict[str, datetime | None]()
    if queued:
        demand, memory = _with_queue(plan, policy, state, demand, queued)
    state = _follow(plan, policy, state, demand).model_copy(update=memory)
    plan.findings["autoscale"] = state
    return state.size


def _with_queue(
    plan: Plan, policy: Autoscale, state: AutoscaleStatus, without: int, queued: list[datetime]
) -> tuple[int, dict[str, datetime | None]]:
    """A runner is seen busy before its job is seen to leave the queue, so the job counts twice.
    Demand that has risen with no new job to show for it is believed only once it has lasted."""
    demand, newest = without + len(queued), max(queued)
    explained = state.newest_job is None or newest > state.newest_job
    grow_at = None
    if not explained and min(demand, policy.max) > max(state.size, without):
        grow_at = state.grow_at or plan.now.replace(microsecond=0) + _QUEUE_LAG
    if grow_at and not plan.has_passed(grow_at):
        return max(state.size, without), {"newest_job": state.newest_job, "grow_at": grow_at}
    return demand, {"newest_job": newest if explained else state.newest_job}


def _follow(plan: Plan, policy: Autoscale, state: AutoscaleStatus, demand: int) -> AutoscaleStatus:
    """Up at once, and down after the delay."""
    wanted, size = (min(max(n, policy.min), policy.max) for n in (demand, state.size))
    delay, shrink_at = parse_duration(policy.scale_down_after), state.shrink_at
    if wanted >= size:
        lately_set = shrink_at and shrink_at - delay + delay / _RESTARTS_PER_DELAY
        keep = (
            wanted == size
            and lately_set is not None
            and not plan.has_passed(lately_set, "demand to settle")
        )
        return AutoscaleStatus(size=wanted, shrink_at=shrink_at if keep else None)
    latest = plan.now.replace(microsecond=0) + delay
    shrink_at = min(shrink_at or latest, latest)
    if plan.has_passed(shrink_at, "autoscale.scaleDownAfter"):
        return AutoscaleStatus(size=wanted)
    return AutoscaleStatus(size=size, shrink_at=shrink_at)


def _queued_jobs(plan: Plan, view: View, pool: Pool) -> list[datetime] | None:
    """Since when each has waited that this pool's runners could take. None if unknowable."""
    registry = view.registry
    if isinstance(registry, Unknown) or not isinstance(
        github := registry.spec.settings, GitHubRegistry
    ):
        return None
    if not (github.webhook or github.poll):
        return None
    if github.webhook:
        _check_webhook(plan, view, github.webhook.secret_ref.name)
    if error := registry.status.demand_error:
        plan.fault("DemandUnknown", error)
    offered = {label.casefold() for label in runner_labels(pool)}
    jobs = (job for job in registry.status.queued_jobs.values() if job.labels)
    return [job.since for job in jobs if {label.casefold() for label in job.labels} <= offered]


def _check_webhook(plan: Plan, view: View, secret_name: str) -> None:
    secret = view.secrets.get(secret_name, Unknown())
    if not view.receives_webhooks:
        plan.fault(
            "NoDemandSource",
            "the registry has a webhook, but the operator has no --webhook-address",
        )
    elif isinstance(secret, Unknown):
        plan.cannot_see(secret)
    elif secret is None or GITHUB_WEBHOOK_SECRET not in secret.keys:
        plan.fault(
            "NoDemandSource",
            f"webhooks cannot be checked without {GITHUB_WEBHOOK_SECRET} in Secret {secret_name}",
        )
