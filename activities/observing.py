"""What the workflows learn by looking. It reads memory only, so it runs as a local activity."""

from collections.abc import Set
from datetime import UTC, datetime

from poolkeeper.activities import tracing
from poolkeeper.activities.world import World
from poolkeeper.api.names import SEARCH_ATTRIBUTES, PoolRef, digest
from poolkeeper.plan.overview import Phase, debt_overview, phase_of, pool_overview
from poolkeeper.plan.plan import Agenda, Job, Look, Sight
from poolkeeper.plan.precedence import gives_way
from poolkeeper.plan.triage import triage
from poolkeeper.plan.view import Unknown, View


async def observe(world: World, look: Look) -> Sight:
    ref, (parent, *others) = look.pool, look.signalled_by or [""]
    with tracing.work("observe", ref, parent=parent, links=[*others, *look.follows]):
        view = world.cached(ref)
        agenda = await _agenda(world, look, view)
        world.briefings.note_observation(look, agenda)
        tracing.note({"poolkeeper.plan": agenda.summary})

        overview = pool_overview(ref, view.pool)
        phase = None if isinstance(view.pool, Unknown) else phase_of(view.pool)
        wanted = search_attributes(world.searchable, ref, phase)
        return Sight(
            agenda,
            overview="" if digest(overview) == look.overview else overview,
            attributes={k: v for k, v in wanted.items() if look.attributes.get(k) != v},
            trace=tracing.handle(),
        )


async def _agenda(world: World, look: Look, view: View) -> Agenda:
    """Where it leaves something out, the watchers see that, and signal again."""
    at_rest = not (look.running or look.tried)
    if at_rest and (urgent := triage(view, datetime.now(UTC))).steps:
        return urgent.agenda()
    result = await world.planning.recent(view)
    if look.tried and world.briefings.others_wait() and gives_way(view, result):
        return Agenda()
    return result.agenda()


async def describe_debts(world: World, job: Job) -> str:
    result = await world.planning.recent(world.cached(job.pool))
    return debt_overview(job.pool, job.lane, result.debts)


def search_attributes(registered: Set[str], ref: PoolRef, phase: Phase | None) -> dict[str, str]:
    values = zip(SEARCH_ATTRIBUTES, (ref.namespace, ref.name, phase), strict=True)
    return {name: str(value) for name, value in values if value and name in registered}
