"""Paying what a pool owes in one registry or cluster."""

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.effects.resources import prune_resources
from poolkeeper.activities.effects.workers import deregister_workers
from poolkeeper.plan.steps import Deregister, Prune


async def delete_remote(turn: BatchContext) -> None:
    if await turn.planned(Deregister):
        await deregister_workers(turn)
    if await turn.planned(Prune):
        await prune_resources(turn)


async def still_owed(turn: BatchContext, lane: str) -> str | None:
    """What is left, and why."""
    result = await turn.world.planning.recent(turn.world.cached(turn.ref))
    debts = [debt for debt in result.deletions if debt.lane == lane]
    if not debts:
        return "the pool has not been observed yet" if result.loading else None
    more = f" (and {len(debts) - 1} more)" if len(debts) > 1 else ""
    return f"{debts[0].target}{more}: {debts[0].cause or 'not confirmed gone yet'}"
