"""Effects on rendered objects."""

from poolkeeper.activities import metrics
from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.collection import Expectation
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.effects.apply import Application
from poolkeeper.activities.effects.pool import add_finalizer, is_as_seen
from poolkeeper.activities.errors import CallError
from poolkeeper.api import keys
from poolkeeper.api.kinds import CONFIG_MAP, DEPLOYMENT
from poolkeeper.plan.steps import Action, Apply, CheckReferences, KeepOrphans, Prune
from poolkeeper.plan.view import Pool

# A new pool's anchor, then its stored template, then all else.
_ROUNDS = 3
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


async def apply_resources(batch: BatchContext) -> None:
    if batch.pool and keys.FINALIZER not in batch.pool.finalizers:
        await add_finalizer(batch)
        await batch.await_expectations()
    tries: dict[str, Application] = {}
    done: list[Apply] = []
    pool = batch.pool
    try:
        for _ in range(_ROUNDS):
            steps = [step for step in await _applies(batch) if step.manifest.key not in tries]
            if not (steps and pool and batch.pool and batch.pool.uid == pool.uid):
                break
            # Orphaning looks like an edit to a cache that has not yet seen the pool's deletion.
            if not await is_as_seen(batch, batch.pool):
                break
            for step in steps:
                cluster = batch.cache.cluster(step.cluster)
                tries[step.manifest.key] = Application(cluster, batch.ref, step)
            done += await batch.each(steps, lambda step: tries[step.manifest.key].run())
            await batch.await_expectations()
    except CallError as error:
        batch.errors.append(error)
    if pool:
        await _record(batch, pool, tries, done)


async def _applies(batch: BatchContext) -> list[Apply]:
    """A cache that shows a Deployment gone, and its pods not yet, would bring a version back."""
    steps = await batch.planned(Apply)
    is_new = batch.pool and not (batch.pool.status.current_version or batch.pool.deleted_at)
    if is_new or not any(step.missing and step.manifest.kind == DEPLOYMENT for step in steps):
        return steps
    try:
        return await batch.confirmed(Apply)
    except CallError:
        return steps  # A failed read is no reason to leave a piece missing.


async def prune_resources(batch: BatchContext) -> None:
    async def prune(step: Prune) -> Expectation:
        collection = batch.cache.cluster(step.cluster).collection_of(step.kind)
        return await collection.delete(batch.ref, step.target)

    done = await batch.each(await batch.confirmed(Prune, every_kind=True), prune)
    await batch.record_event("Pruned", "Deleted", [f"{s.kind.name} {s.target.name}" for s in done])


async def keep_orphans(batch: BatchContext) -> None:
    async def mark(step: KeepOrphans) -> Expectation:
        anchors = batch.cache.cluster(step.cluster).collection_of(CONFIG_MAP)
        return await anchors.merge(batch.ref, step.parent, {"data": {keys.ORPHANED: "true"}})

    done = await batch.each(await batch.confirmed(KeepOrphans), mark)
    what = "The pods are left running. To remove them, delete the ConfigMap"
    await batch.record_event("Orphaned", what, [step.parent.name for step in done], warning=True)


class Missing(CallError):
    reason = "DependencyMissing"


async def check_needs(batch: BatchContext) -> None:
    async def check(step: CheckReferences) -> None:
        path, client = (
            step.kind.path(batch.ref.namespace, step.name),
            batch.cache.cluster(step.cluster).client,
        )
        try:
            await client.request("GET", path, accept=_METADATA_ONLY)
        except KubeError as error:
            what = f"{step.kind.name} {step.name} in namespace {batch.ref.namespace}"
            if error.status == 404:
                raise Missing(
                    f"cluster {step.cluster} has no {what}, which the pods need"
                ) from None
            raise

    await batch.each(await batch.planned(CheckReferences), check)
    if not batch.errors:
        await batch.withdraw_failure(Action.CHECK_NEEDS)


async def _record(
    batch: BatchContext, pool: Pool, tries: dict[str, Application], done: list[Apply]
) -> None:
    # Nulls included, or the merge would keep an old refusal.
    receipts = {
        key: attempt.receipt.model_dump(mode="json", by_alias=True)
        for key, attempt in tries.items()
        if attempt.receipt is not None
    }
    if receipts:
        patch = {"status": {"applied": receipts}}
        batch.expect(await batch.cache.pools.merge(batch.ref, pool, patch, part="status"))
    metrics.REPAIRS.add(batch.ref, sum(tries[step.manifest.key].is_repair for step in done))
    for reason, repair in (("Applied", False), ("Repaired", True)):
        manifests = [s.manifest for s in done if tries[s.manifest.key].is_repair == repair]
        await batch.record_event(reason, reason, [f"{m.kind.name} {m.name}" for m in manifests])
