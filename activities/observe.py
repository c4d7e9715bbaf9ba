"""What the workflows learn by looking. It reads memory only, so it runs as a local activity."""

from collections.abc import Set
from datetime import UTC, datetime

from poolkeeper.activities import tracing
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.api.names import SEARCH_ATTRIBUTES, PoolRef, digest
from poolkeeper.plan.fast_path import fast_path
from poolkeeper.plan.priority import yields_slot
from poolkeeper.plan.result import BatchInput, ObserveInput, ObserveResult, PlanSummary
from poolkeeper.plan.status.overview import Phase, deletion_overview, phase_of, pool_overview
from poolkeeper.plan.view import Unknown, View


async def observe(world: Cache, look: ObserveInput) -> ObserveResult:
    ref, (parent, *others) = look.pool, look.signalled_by or [""]
    with tracing.work("observe", ref, parent=parent, links=[*others, *look.follows]):
        view = world.cached(ref)
        agenda = await _agenda(world, look, view)
        world.briefings.note_observation(look, agenda)
        tracing.note({"poolkeeper.plan": agenda.summary})

        overview = pool_overview(ref, view.pool)
        phase = None if isinstance(view.pool, Unknown) else phase_of(view.pool)
        wanted = search_attributes(world.searchable, ref, phase)
        return ObserveResult(
            agenda,
            overview="" if digest(overview) == look.overview else overview,
            attributes={k: v for k, v in wanted.items() if look.attributes.get(k) != v},
            trace=tracing.handle(),
        )


async def _agenda(world: Cache, look: ObserveInput, view: View) -> PlanSummary:
    """Where it leaves something out, the watchers see that, and signal again."""
    at_rest = not (look.running or look.tried)
    if at_rest and (urgent := fast_path(view, datetime.now(UTC))).steps:
        return urgent.summary()
    result = await world.planning.recent(view)
    if look.tried and world.briefings.others_wait() and yields_slot(view, result):
        return PlanSummary()
    return result.summary()


async def describe_debts(world: Cache, job: BatchInput) -> str:
    result = await world.planning.recent(world.cached(job.pool))
    return deletion_overview(job.pool, job.lane, result.deletions)


def search_attributes(registered: Set[str], ref: PoolRef, phase: Phase | None) -> dict[str, str]:
    values = zip(SEARCH_ATTRIBUTES, (ref.namespace, ref.name, phase), strict=True)
    return {name: str(value) for name, value in values if value and name in registered}
