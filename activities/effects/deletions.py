"""Completes a pool's pending deletions in one registry or cluster."""

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.effects.resources import prune_resources
from poolkeeper.activities.effects.workers import deregister_workers
from poolkeeper.plan.steps import Deregister, Prune


async def delete_remote(batch: BatchContext) -> None:
    if await batch.planned(Deregister):
        await deregister_workers(batch)
    if await batch.planned(Prune):
        await prune_resources(batch)


async def describe_pending(batch: BatchContext, lane: str) -> str | None:
    """Describe the lane's pending deletions and their cause. Return None if there are none."""
    result = await batch.cache.planning.recent(batch.cache.cached(batch.ref))
    pending = [deletion for deletion in result.deletions if deletion.lane == lane]
    if not pending:
        return "the pool has not been observed yet" if result.loading else None
    more = f" (and {len(pending) - 1} more)" if len(pending) > 1 else ""
    return f"{pending[0].target}{more}: {pending[0].cause or 'not confirmed gone yet'}"
