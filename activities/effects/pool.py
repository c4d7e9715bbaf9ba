"""Effects on the pool itself, and on what it holds."""

from datetime import UTC, datetime
from typing import Any

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.collection import Collection, Expectation
from poolkeeper.api.abandoned import Abandoned
from poolkeeper.api.keys import FINALIZER
from poolkeeper.api.kinds import SECRET, WORKER_CLUSTER, Json
from poolkeeper.api.status import PoolStatus
from poolkeeper.plan.steps import Abandon, AddFinalizer, RemoveFinalizer, SetFinalizer, WriteStatus
from poolkeeper.plan.view import Pool


async def is_as_seen(turn: BatchContext, pool: Pool) -> bool:
    live = await turn.world.pools.live_one(turn.ref, pool.name)
    return live is not None and (live.uid, live.generation) == (pool.uid, pool.generation)


async def add_finalizer(turn: BatchContext) -> None:
    steps = await turn.planned(AddFinalizer)
    if pool := turn.pool:
        await turn.each(
            steps,
            lambda _: turn.world.pools.set_finalizers(
                turn.ref, pool, [*pool.finalizers, FINALIZER]
            ),
        )


async def remove_finalizer(turn: BatchContext) -> None:
    steps = await turn.confirmed(RemoveFinalizer)
    if pool := turn.pool:
        others = [name for name in pool.finalizers if name != FINALIZER]
        await turn.each(steps, lambda _: turn.world.pools.set_finalizers(turn.ref, pool, others))


async def hold_registry(turn: BatchContext) -> None:
    async def hold(step: SetFinalizer) -> Expectation:
        finalizer = (
            turn.ref.cluster_finalizer if step.kind == WORKER_CLUSTER else turn.ref.finalizer
        )
        others = [name for name in step.target.finalizers if name != finalizer]
        collection: Collection[Any] = turn.world.registries
        if step.kind == WORKER_CLUSTER:
            collection = turn.world.remotes.objects
        if step.kind == SECRET:
            collection = turn.world.secrets.collection(turn.ref.namespace, step.target.name)
        ours = [finalizer] if step.held else []
        return await collection.set_finalizers(turn.ref, step.target, others + ours)

    steps = await turn.planned(SetFinalizer)
    await turn.each(
        steps
        if all(s.held for s in steps)
        else await turn.confirmed(SetFinalizer, every_kind=True),
        hold,
    )


async def record_abandonment(turn: BatchContext) -> None:
    """On the pool, which makes it take effect; but first on what was left, which outlives that."""

    async def record(step: Abandon) -> Expectation | None:
        kind, _, name = step.target.partition("/")
        entry = Abandoned(
            target=step.target, request=step.request, at=datetime.now(UTC), left=list(step.left)
        )
        owners: Collection[Any] = (
            turn.world.remotes.objects if kind == "cluster" else turn.world.registries
        )
        if found := await owners.live_one(turn.ref, name):
            patch = {"status": {"abandoned": {str(turn.ref): entry.to_json()}}}
            await owners.merge(turn.ref, found, patch, part="status")
        assert turn.pool is not None
        entries = [other.to_json() for other in (*turn.pool.status.abandoned, entry)]
        return await turn.world.pools.merge(
            turn.ref,
            turn.pool,
            {"status": {"abandoned": entries}},
            if_unchanged=True,
            part="status",
        )

    for step in await turn.each(await turn.confirmed(Abandon), record):
        await turn.tell("Abandoned", f"Left in {step.target}", step.left, warning=True)


async def write_status(turn: BatchContext) -> None:
    steps = await turn.planned(WriteStatus)
    if pool := turn.pool:
        await set_status(turn, pool, steps)


async def set_status(turn: BatchContext, pool: Pool, steps: list[WriteStatus]) -> None:
    async def write(step: WriteStatus) -> Expectation:
        patch: list[Json] = [
            # Other activities add receipts and failures, which a stale status would erase.
            {"op": "replace", "path": "/metadata/resourceVersion", "value": pool.resource_version},
            {"op": "add", "path": "/status", "value": step.status.to_json()},
        ]
        return await turn.world.pools.patch(turn.ref, pool, patch, "status")

    for step in await turn.each(steps, write):
        await _announce(turn, pool.status, step.status)


async def _announce(turn: BatchContext, before: PoolStatus, after: PoolStatus) -> None:
    for type_ in ("Degraded", "Stalled"):
        old, new = before.condition(type_), after.condition(type_)
        if new and new.status == "True" and (old is None or old.reason != new.reason):
            await turn.tell(new.reason, type_, [new.message], warning=True)
    if after.current_version and before.current_version not in (None, after.current_version):
        await turn.tell("RolledOut", "The current version is now", [after.current_version])
