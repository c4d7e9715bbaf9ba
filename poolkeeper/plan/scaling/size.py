"""How many workers a pool should have: `spec.replicas`, or what `spec.autoscale` asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from poolkeeper.api.model import parse_duration
from poolkeeper.api.pool import Autoscale
from poolkeeper.api.status import AutoscaleStatus
from poolkeeper.plan.registration.runners import runner_labels
from poolkeeper.plan.result import Decision, Decisions, Problem, StatusUpdate, Timer
from poolkeeper.plan.view import Pool, RegistryObject, Unknown, View
from poolkeeper.plan.workers import WorkersByVersion

# Flickering demand restarts the scale-down delay only this often, so that it costs few writes.
_RESTARTS_PER_DELAY = 10
_QUEUE_LAG = timedelta(seconds=20)


@dataclass(frozen=True)
class Size:
    replicas: int
    decisions: Sequence[Decision]


def pool_size(view: View, pool: Pool, workers: WorkersByVersion, now: datetime) -> Size:
    policy, registry = pool.spec.autoscale, view.registry
    if policy is None or pool.deleted_at or pool.profile.is_routed:
        replicas = 0 if pool.deleted_at else pool.spec.replicas
        return Size(replicas, [StatusUpdate({"autoscale": None})])

    decisions: list[Decision] = []
    queued = None
    if not isinstance(registry, Unknown) and registry.spec.settings.reports_demand:
        decisions += _check_demand_source(view, registry)
        queued = _queued_since(pool, registry)
    spare = int(queued is None) if policy.spare is None else policy.spare
    if queued is None and not spare and policy.min < policy.max:
        has_jobs = pool.profile.system.runners is not None
        fix = "give its registry a webhook or poll, or set" if has_jobs else "set"
        message = f"the pool can never see demand beyond its busy workers; {fix}"
        decisions.append(Problem("NoDemandSource", f"{message} spec.autoscale.spare to 1 or more"))

    before = pool.status.autoscale or AutoscaleStatus(size=pool.spec.replicas)
    # A worker that may be busy keeps the pool from shrinking. It must not make the pool grow, or
    # each new worker would call for another while it starts.
    may_be_busy = [worker for worker in workers.serving() if worker.busy]
    running = sum(not worker.is_in_doubt for worker in may_be_busy) + spare
    running = max(running, min(len(may_be_busy) + spare, before.size))
    demand = add_queue(policy, before, running, queued, now)
    size, timer = _stabilise(policy, before, demand.size, now)
    state = demand.model_copy(update={"size": size.size, "shrink_at": size.shrink_at})
    timers = Timer(state.grow_at, "the next deadline"), timer
    return Size(state.size, [*decisions, *timers, StatusUpdate({"autoscale": state})])


def add_queue(
    policy: Autoscale,
    before: AutoscaleStatus,
    running: int,
    queued: list[datetime] | None,
    now: datetime,
) -> AutoscaleStatus:
    """A runner shows as busy before its job leaves the queue, so the job briefly counts twice.
    Demand that rises without a new job is therefore believed only once it has lasted."""
    if not queued:
        return AutoscaleStatus(size=running)
    demand, newest = running + len(queued), max(queued)
    if before.newest_job is None or newest > before.newest_job:
        return AutoscaleStatus(size=demand, newest_job=newest)
    believed = max(before.size, running)
    grow_at = before.grow_at or now.replace(microsecond=0) + _QUEUE_LAG
    if min(demand, policy.max) > believed and now < grow_at:
        return AutoscaleStatus(size=believed, newest_job=before.newest_job, grow_at=grow_at)
    return AutoscaleStatus(size=demand, newest_job=before.newest_job)


def _stabilise(
    policy: Autoscale, before: AutoscaleStatus, demand: int, now: datetime
) -> tuple[AutoscaleStatus, Timer]:
    """Scale up at once, and down after `scaleDownAfter`."""
    wanted, size = (min(max(n, policy.min), policy.max) for n in (demand, before.size))
    delay, shrink_at = parse_duration(policy.scale_down_after), before.shrink_at
    if wanted >= size:
        kept_until = shrink_at and shrink_at - delay + delay / _RESTARTS_PER_DELAY
        timer = Timer(kept_until if wanted == size else None, "demand to settle")
        keep = timer.at is not None and not timer.has_fired(now)
        return AutoscaleStatus(size=wanted, shrink_at=shrink_at if keep else None), timer
    latest = now.replace(microsecond=0) + delay
    timer = Timer(min(shrink_at or latest, latest), "autoscale.scaleDownAfter")
    if timer.has_fired(now):
        return AutoscaleStatus(size=wanted), timer
    return AutoscaleStatus(size=size, shrink_at=timer.at), timer


def _queued_since(pool: Pool, registry: RegistryObject) -> list[datetime]:
    """When each job that this pool's workers could take was queued."""
    offered = {label.casefold() for label in runner_labels(pool)}
    jobs = (job for job in registry.status.queued_jobs.values() if job.labels)
    return [job.since for job in jobs if {label.casefold() for label in job.labels} <= offered]


def _check_demand_source(view: View, registry: RegistryObject) -> Decisions:
    if webhook := registry.spec.settings.webhook_secret:
        (name, key), secret = webhook, view.secrets.get(webhook[0], Unknown())
        if not view.receives_webhooks:
            message = "the registry has a webhook, but the operator has no --webhook-address"
            yield Problem("NoDemandSource", message)
        elif isinstance(secret, Unknown):
            yield secret
        elif secret is None or key not in secret.keys:
            message = f"webhooks cannot be checked without {key} in Secret {name}"
            yield Problem("NoDemandSource", message)
    if error := registry.status.demand_error:
        yield Problem("DemandUnknown", error)
