"""The two things that the watchers do themselves while Temporal is down. All else waits."""

from datetime import UTC, datetime

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.effects.pool import set_status
from poolkeeper.activities.effects.runners import unregister_runners
from poolkeeper.activities.effects.workers import drain_terminating_workers
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.result import BatchInput
from poolkeeper.plan.status.report import with_condition
from poolkeeper.plan.steps import REGISTRY_LANE, STATUS_LANE, WriteStatus


async def stand_in_for_workflow(world: Cache, ref: PoolRef, error: str) -> None:
    """Take dying pods out of service, and say that the pool is stalled."""
    turn = BatchContext(world, BatchInput(ref, REGISTRY_LANE))
    await drain_terminating_workers(turn)
    await unregister_runners(turn, only_terminating=True)
    await show_stalled(world, ref, error)


async def show_stalled(world: Cache, ref: PoolRef, error: str) -> None:
    turn = BatchContext(world, BatchInput(ref, STATUS_LANE))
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
