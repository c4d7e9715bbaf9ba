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


async def is_as_seen(batch: BatchContext, pool: Pool) -> bool:
    live = await batch.cache.pools.live_one(batch.ref, pool.name)
    return live is not None and (live.uid, live.generation) == (pool.uid, pool.generation)


async def add_finalizer(batch: BatchContext) -> None:
    steps = await batch.planned(AddFinalizer)
    if pool := batch.pool:
        await batch.each(
            steps,
            lambda _: batch.cache.pools.set_finalizers(
                batch.ref, pool, [*pool.finalizers, FINALIZER]
            ),
        )


async def remove_finalizer(batch: BatchContext) -> None:
    steps = await batch.confirmed(RemoveFinalizer)
    if pool := batch.pool:
        others = [name for name in pool.finalizers if name != FINALIZER]
        await batch.each(steps, lambda _: batch.cache.pools.set_finalizers(batch.ref, pool, others))


async def hold_registry(batch: BatchContext) -> None:
    async def hold(step: SetFinalizer) -> Expectation:
        finalizer = (
            batch.ref.cluster_finalizer if step.kind == WORKER_CLUSTER else batch.ref.finalizer
        )
        others = [name for name in step.target.finalizers if name != finalizer]
        collection: Collection[Any] = batch.cache.registries
        if step.kind == WORKER_CLUSTER:
            collection = batch.cache.remotes.objects
        if step.kind == SECRET:
            collection = batch.cache.secrets.collection(batch.ref.namespace, step.target.name)
        ours = [finalizer] if step.held else []
        return await collection.set_finalizers(batch.ref, step.target, others + ours)

    steps = await batch.planned(SetFinalizer)
    await batch.each(
        steps
        if all(s.held for s in steps)
        else await batch.confirmed(SetFinalizer, every_kind=True),
        hold,
    )


async def record_abandonment(batch: BatchContext) -> None:
    """On the pool, which makes it take effect; but first on what was left, which outlives that."""

    async def record(step: Abandon) -> Expectation | None:
        kind, _, name = step.target.partition("/")
        entry = Abandoned(
            target=step.target, request=step.request, at=datetime.now(UTC), left=list(step.left)
        )
        owners: Collection[Any] = (
            batch.cache.remotes.objects if kind == "cluster" else batch.cache.registries
        )
        if found := await owners.live_one(batch.ref, name):
            patch = {"status": {"abandoned": {str(batch.ref): entry.to_json()}}}
            await owners.merge(batch.ref, found, patch, part="status")
        assert batch.pool is not None
        entries = [other.to_json() for other in (*batch.pool.status.abandoned, entry)]
        return await batch.cache.pools.merge(
            batch.ref,
            batch.pool,
            {"status": {"abandoned": entries}},
            if_unchanged=True,
            part="status",
        )

    for step in await batch.each(await batch.confirmed(Abandon), record):
        await batch.record_event("Abandoned", f"Left in {step.target}", step.left, warning=True)


async def write_status(batch: BatchContext) -> None:
    steps = await batch.planned(WriteStatus)
    if pool := batch.pool:
        await set_status(batch, pool, steps)


async def set_status(batch: BatchContext, pool: Pool, steps: list[WriteStatus]) -> None:
    async def write(step: WriteStatus) -> Expectation:
        patch: list[Json] = [
            # Other activities add receipts and failures, which a stale status would erase.
            {"op": "replace", "path": "/metadata/resourceVersion", "value": pool.resource_version},
            {"op": "add", "path": "/status", "value": step.status.to_json()},
        ]
        return await batch.cache.pools.patch(batch.ref, pool, patch, "status")

    for step in await batch.each(steps, write):
        await _announce(batch, pool.status, step.status)


async def _announce(batch: BatchContext, before: PoolStatus, after: PoolStatus) -> None:
    for type_ in ("Degraded", "Stalled"):
        old, new = before.condition(type_), after.condition(type_)
        if new and new.status == "True" and (old is None or old.reason != new.reason):
            await batch.record_event(new.reason, type_, [new.message], warning=True)
    if after.current_version and before.current_version not in (None, after.current_version):
        await batch.record_event("RolledOut", "The current version is now", [after.current_version])
