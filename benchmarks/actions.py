"""The Temporal actions, and the history, that everyday changes to a pool take."""

import argparse
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import command
from arena import OPERATORS, POOLKEEPER, Arena, arena
from reaction import time_drain
from results import show_counts

from poolkeeper.api.kinds import WORKER, WORKER_POOL
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.steps import count


class Bill:
    def __init__(self, ring: Arena) -> None:
        self._gauges = ring.gauges
        self.actions: dict[str, Counter[str]] = defaultdict(Counter)
        self.events = Counter[str]()

    @asynccontextmanager
    async def item(self, what: str, ref: PoolRef, *, new: bool = False) -> AsyncIterator[None]:
        actions, events = (Counter[str](), 0) if new else await self._so_far(ref)
        yield
        await self._gauges.until_idle()
        actions_after, events_after = await self._so_far(ref)
        self.actions[what] += actions_after - actions
        self.events[what] += events_after - events

    async def _so_far(self, ref: PoolRef) -> tuple[Counter[str], int]:
        return await self._gauges.actions(ref), sum(map(len, await self._gauges.runs(ref)))


async def live_a_life(ring: Arena, bill: Bill, name: str, replicas: int) -> None:
    ref = PoolRef(POOLKEEPER, POOLKEEPER, name)
    async with bill.item("create it", ref, new=True):
        crew = await ring.crew(POOLKEEPER, name, replicas)
    async with bill.item("replace one worker", ref):
        await time_drain(ring, crew)
    ours = f"poolkeeper.dev/pool={name}"
    old = await ring.watch(WORKER, lambda w: w["spec"]["version"] == "v1", POOLKEEPER, ours)
    async with bill.item("roll out a version", ref):
        await ring.kube.patch(WORKER_POOL, POOLKEEPER, name, {"spec": {"version": "v2"}})
        await old.until(lambda: not old.facts)
        await crew.until_whole()


async def measure(samples: int) -> None:
    async with arena() as ring:
        await ring.enter_all([POOLKEEPER])
        await ring.crew(POOLKEEPER, "first", 1)
        for replicas in (10, 100):
            bill = Bill(ring)
            for n in range(samples):
                await live_a_life(ring, bill, f"crew-{replicas}-{n}", replicas)
            print(
                f"A pool of {replicas}, as a mean of {samples}, with {count(OPERATORS, 'operator')}"
            )
            for what, actions in bill.actions.items():
                total = f"{actions.total() / samples:.0f} actions"
                heading = f"{what}: {bill.events[what] / samples:.0f} events, {total}"
                show_counts(heading, {kind: n / samples for kind, n in actions.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=command.how_many, default=2)
    command.run(measure(parser.parse_args().samples))
