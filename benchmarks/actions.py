"""The Temporal actions, and the history, that everyday changes to a pool take."""

import argparse
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import command
from bench import OPERATORS, POOLKEEPER, Bench, running_bench
from reaction import time_drain
from results import show_counts

from poolkeeper.api.kinds import WORKER, WORKER_POOL
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.steps import count


class ActionCounts:
    def __init__(self, bench: Bench) -> None:
        self._usage = bench.usage
        self.actions: dict[str, Counter[str]] = defaultdict(Counter)
        self.events = Counter[str]()

    @asynccontextmanager
    async def item(self, what: str, ref: PoolRef, *, new: bool = False) -> AsyncIterator[None]:
        actions, events = (Counter[str](), 0) if new else await self._so_far(ref)
        yield
        await self._usage.until_idle()
        actions_after, events_after = await self._so_far(ref)
        self.actions[what] += actions_after - actions
        self.events[what] += events_after - events

    async def _so_far(self, ref: PoolRef) -> tuple[Counter[str], int]:
        return await self._usage.actions(ref), sum(map(len, await self._usage.runs(ref)))


async def run_lifecycle(bench: Bench, counts: ActionCounts, name: str, replicas: int) -> None:
    ref = PoolRef(POOLKEEPER, POOLKEEPER, name)
    async with counts.item("create it", ref, new=True):
        pool = await bench.ready_pool(POOLKEEPER, name, replicas)
    async with counts.item("replace one worker", ref):
        await time_drain(bench, pool)
    ours = f"poolkeeper.dev/pool={name}"
    old = await bench.watch(WORKER, lambda w: w["spec"]["version"] == "v1", POOLKEEPER, ours)
    async with counts.item("roll out a version", ref):
        await bench.kube.patch(WORKER_POOL, POOLKEEPER, name, {"spec": {"version": "v2"}})
        await old.until(lambda: not old.entries)
        await pool.until_full()


async def measure(samples: int) -> None:
    async with running_bench() as bench:
        await bench.start_all([POOLKEEPER])
        await bench.ready_pool(POOLKEEPER, "first", 1)
        for replicas in (10, 100):
            counts = ActionCounts(bench)
            for n in range(samples):
                await run_lifecycle(bench, counts, f"crew-{replicas}-{n}", replicas)
            print(
                f"A pool of {replicas}, as a mean of {samples}, with {count(OPERATORS, 'operator')}"
            )
            for what, actions in counts.actions.items():
                total = f"{actions.total() / samples:.0f} actions"
                heading = f"{what}: {counts.events[what] / samples:.0f} events, {total}"
                show_counts(heading, {kind: n / samples for kind, n in actions.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=command.positive_integer, default=2)
    command.run(measure(parser.parse_args().samples))
