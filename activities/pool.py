"""Effects on the pool itself."""

from poolkeeper.activities.clusters.collection import Echo
from poolkeeper.activities.turn import Turn
from poolkeeper.api.kinds import Json
from poolkeeper.api.marks import FINALIZER
from poolkeeper.api.pool import PoolStatus
from poolkeeper.plan.steps import AddFinalizer, RemoveFinalizer, WriteStatus
from poolkeeper.plan.view import Pool


async def add_finalizer(turn: Turn) -> None:
    steps = turn.planned(AddFinalizer)
    if pool := turn.pool:
        await turn.each(steps, lambda _: _set_finalizers(turn, pool, [*pool.finalizers, FINALIZER]))


async def remove_finalizer(turn: Turn) -> None:
    steps = await turn.confirmed(RemoveFinalizer)
    if pool := turn.pool:
        others = [name for name in pool.finalizers if name != FINALIZER]
        await turn.each(steps, lambda _: _set_finalizers(turn, pool, others))


async def write_status(turn: Turn) -> None:
    steps = turn.planned(WriteStatus)
    if pool := turn.pool:
        await set_status(turn, pool, steps)


async def set_status(turn: Turn, pool: Pool, steps: list[WriteStatus]) -> None:
    async def write(step: WriteStatus) -> Echo:
        patch: list[Json] = [
            # Other activities add receipts and failures, which a stale status would erase.
            {"op": "replace", "path": "/metadata/resourceVersion", "value": pool.resource_version},
            {"op": "add", "path": "/status", "value": step.status.to_json()},
        ]
        return await turn.world.pools.patch(turn.ref, pool, patch, "status")

    for step in await turn.each(steps, write):
        await _announce(turn, pool.status, step.status)


async def _set_finalizers(turn: Turn, pool: Pool, finalizers: list[str]) -> Echo:
    patch = {"metadata": {"finalizers": finalizers}}
    echo = await turn.world.pools.merge(turn.ref, pool, patch, if_unchanged=True)
    # The write that lets a pool go is answered with its old resource version.
    return lambda: echo() and turn.world.pools.cached(turn.ref) != {pool.name: pool}


async def _announce(turn: Turn, before: PoolStatus, after: PoolStatus) -> None:
    for type_ in ("Degraded", "Stalled"):
        old, new = before.condition(type_), after.condition(type_)
        if new and new.status == "True" and (old is None or old.reason != new.reason):
            await turn.tell(new.reason, type_, [new.message], warning=True)
    if after.current_version and before.current_version not in (None, after.current_version):
        await turn.tell("RolledOut", "The current version is now", [after.current_version])
