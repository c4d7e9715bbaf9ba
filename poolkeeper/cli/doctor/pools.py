"""Which pools are stuck, and on what."""

from datetime import UTC, datetime, timedelta

from poolkeeper.activities.cache.readers import moment, read_pool
from poolkeeper.api import keys
from poolkeeper.api.kinds import Json
from poolkeeper.api.model import timestamp
from poolkeeper.cli.doctor.findings import Finding, Result
from poolkeeper.cli.doctor.fixes import mend_for
from poolkeeper.cli.doctor.scope import Scope, full_name
from poolkeeper.plan.steps import count
from poolkeeper.plan.view import Pool

_TO_BE_SEEN = timedelta(seconds=30)
# Waiting for a job or a person is what a pool is for, however long it takes.
_PATIENT = {"WaitingForBusyWorkers", "WaitingForPromotion", "RollingOut", "Deleting"}

Trouble = tuple[Result, str, str]


async def check_pools(scope: Scope) -> list[Finding]:
    now = datetime.now(UTC)
    findings = list(filter(None, (judge(obj, now, scope.request.patience) for obj in scope.pools)))
    if not scope.pools:
        return [Finding("skipped", "Pools", "there are none in the namespaces that were checked")]
    if well := len(scope.pools) - len(findings):
        findings.append(Finding("ok", "Pools", f"{count(well, 'pool')} not stuck"))
    return findings


def judge(obj: Json, now: datetime, patience: timedelta) -> Finding | None:
    """The first thing that is wrong, which is usually the cause of the rest."""
    pool = read_pool(obj)
    unseen_for_long = _last_changed(obj, pool) + min(patience, _TO_BE_SEEN) <= now
    trouble = (
        _held_by_others(pool, now - patience)
        or _condition(pool, "Stalled")
        or _unseen(pool, unseen_for_long)
        or _condition(pool, "Degraded")
        or _owing(pool, now - patience)
        or _waiting(pool, now - patience)
    )
    if trouble is None:
        return None
    result, message, mend = trouble
    named = f"{pool.name} -n {obj['metadata']['namespace']}"
    mend = mend.replace("POOL", named)
    if pool.deleted_at and keys.FINALIZER in pool.finalizers and result == "failed":
        mend += f"; as a last resort, `poolkeeper remove-finalizers {named} --dry-run`"
    return Finding(result, f"Pool {full_name(obj)}", message, mend)


def _held_by_others(pool: Pool, long_ago: datetime) -> Trouble | None:
    if pool.deleted_at and pool.deleted_at <= long_ago and keys.FINALIZER not in pool.finalizers:
        message = f"Poolkeeper has let it go, but it is held by {', '.join(pool.finalizers)}"
        return "failed", message, "look at the controller that owns that finalizer"
    return None


def _condition(pool: Pool, type_: str) -> Trouble | None:
    if (found := pool.status.condition(type_)) and found.status == "True":
        return "failed", f"{found.reason}: {found.message}", _mend(found.reason)
    return None


def _unseen(pool: Pool, for_long: bool) -> Trouble | None:
    if pool.status.observed_generation == pool.generation:
        return None
    message = f"no operator has acted on its {'deletion' if pool.deleted_at else 'latest spec'}"
    mend = "check that the operator runs, and that this namespace is one of its own"
    return "failed" if for_long else "warning", message, mend


def _owing(pool: Pool, long_ago: datetime) -> Trouble | None:
    oldest = min(pool.status.pending_deletions, key=lambda owed: owed.since, default=None)
    if oldest is None or oldest.since > long_ago:
        return None
    message = f"it has owed the deletion of {oldest.target} since {timestamp(oldest.since)}"
    mend = "it is retried until it works; if the other side is gone for good, `poolkeeper abandon`"
    return "failed", ": ".join(filter(None, (message, oldest.last_error))), mend


def _waiting(pool: Pool, long_ago: datetime) -> Trouble | None:
    found = pool.status.condition("Progressing")
    if found is None or found.status != "True" or found.last_transition_time > long_ago:
        return None
    if found.reason == "Paused":
        return None
    message = f"under way since {timestamp(found.last_transition_time)}: {found.message}"
    return "warning" if found.reason in _PATIENT else "failed", message, _mend(found.reason)


def _mend(reason: str) -> str:
    return mend_for(reason, "see `poolkeeper status POOL`, the pool's Events and its workflow")


def _last_changed(obj: Json, pool: Pool) -> datetime:
    entries = obj["metadata"].get("managedFields") or ()
    times = [entry.get("time") for entry in entries if entry.get("subresource") != "status"]
    created = datetime.fromisoformat(obj["metadata"]["creationTimestamp"])
    return max(filter(None, [created, pool.deleted_at, *map(moment, times)]))
