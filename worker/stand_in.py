"""The two things that the watchers do themselves while Temporal is down. All else waits."""

from datetime import UTC, datetime

from poolkeeper.activities.pool import set_status
from poolkeeper.activities.runners import unregister_runners
from poolkeeper.activities.turn import Turn
from poolkeeper.activities.workers import drain_the_dying
from poolkeeper.activities.world import World
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.plan import Job
from poolkeeper.plan.status import with_condition
from poolkeeper.plan.steps import REGISTRY_LANE, STATUS_LANE, WriteStatus


async def stand_in_for_workflow(world: World, ref: PoolRef, error: str) -> None:
    """Take dying pods out of service, and say that the pool is stalled."""
    turn = Turn(world, Job(ref, REGISTRY_LANE))
    await drain_the_dying(turn)
    await unregister_runners(turn, only_the_dying=True)
    await show_stalled(world, ref, error)


async def show_stalled(world: World, ref: PoolRef, error: str) -> None:
    turn = Turn(world, Job(ref, STATUS_LANE))
    # Another replica may have got through meanwhile, and left nothing to wait for.
    if (pool := turn.pool) is None or not (await world.planning.recent(turn.view)).steps:
        return
    stalled = pool.status.condition("Stalled")
    if stalled is None or (stalled.status, stalled.observed_generation) != (
        "True",
        pool.generation,
    ):
        cause = "TemporalUnreachable", f"cannot signal the pool's workflow: {error}"
        status = with_condition(
            pool.status, "Stalled", True, *cause, pool.generation, datetime.now(UTC)
        )
        await set_status(turn, pool, [WriteStatus(status)])
