"""What the workflows learn of a pool. These functions read only the cache."""

from collections.abc import Set
from dataclasses import replace
from datetime import UTC, datetime

from poolkeeper.activities import tracing
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.planning import is_large
from poolkeeper.api.names import SEARCH_ATTRIBUTES, PoolRef
from poolkeeper.plan.fast_path import fast_path
from poolkeeper.plan.payloads import BatchInput, ObserveInput, ObserveResult, PlanSummary
from poolkeeper.plan.priority import yields_slot
from poolkeeper.plan.status.explain import explain
from poolkeeper.plan.status.overview import Phase, deletion_overview, phase_of
from poolkeeper.plan.steps import REGISTRY_LANE
from poolkeeper.plan.view import Unknown, View

# A local activity holds up its workflow, so it gets only what one round of writes can do.
_FEW_DRAINS = 16


async def observe(cache: Cache, request: ObserveInput) -> ObserveResult:
    ref, (parent, *others) = request.pool, request.signalled_by or [""]
    with tracing.pool_span("observe", ref, parent=parent, links=[*others, *request.follows]):
        view, now = cache.cached(ref), datetime.now(UTC)
        summary = await _plan_summary(cache, request, view)
        cache.deduplicator.note_observation(request, summary)
        tracing.set_attributes({"poolkeeper.plan": summary.summary})

        phase = None if isinstance(view.pool, Unknown) else phase_of(view.pool)
        wanted = search_attributes(cache.search_attributes, ref, phase)
        return ObserveResult(
            summary,
            attributes={k: v for k, v in wanted.items() if request.attributes.get(k) != v},
            trace=tracing.traceparent(),
            at=now,
        )


async def _plan_summary(cache: Cache, request: ObserveInput, view: View) -> PlanSummary:
    """Summarise the plan, or its urgent part. The pool trigger signals again for the rest."""
    at_rest = not (request.running or request.tried)
    if at_rest or (is_large(view) and REGISTRY_LANE not in request.running):
        plan = fast_path(view, datetime.now(UTC))
        urgent, is_brief = explain(view, plan), at_rest and len(plan.steps) <= _FEW_DRAINS
        if any(batch.fingerprint not in request.tried for batch in urgent.batches):
            batches = [replace(batch, begins_locally=is_brief) for batch in urgent.batches]
            return replace(urgent, batches=batches)
    result = await cache.planning.recent(view)
    if request.tried and cache.deduplicator.has_queued_pools() and yields_slot(view, result):
        return PlanSummary()
    return explain(view, result)


async def describe_debts(cache: Cache, request: BatchInput) -> str:
    result = await cache.planning.recent(cache.cached(request.pool))
    return deletion_overview(request.pool, request.lane, result.deletions)


async def describe_pending(cache: Cache, request: BatchInput) -> str | None:
    """Describe the lane's pending deletions and their cause. Return None if there are none."""
    result = await cache.planning.recent(cache.cached(request.pool))
    pending = [deletion for deletion in result.deletions if deletion.lane == request.lane]
    if not pending:
        return "the pool has not been observed yet" if result.loading else None
    more = f" (and {len(pending) - 1} more)" if len(pending) > 1 else ""
    return f"{pending[0].target}{more}: {pending[0].cause or 'not confirmed gone yet'}"


def search_attributes(registered: Set[str], ref: PoolRef, phase: Phase | None) -> dict[str, str]:
    values = zip(SEARCH_ATTRIBUTES, (ref.namespace, ref.name, phase), strict=True)
    return {name: str(value) for name, value in values if value and name in registered}
