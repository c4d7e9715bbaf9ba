"""Many pools of 10 are made at once. Then Poolkeeper is left alone with them, and restarted."""

import argparse
import asyncio
import time
from collections import Counter
from contextlib import ExitStack

from arena import CONTENDERS, POOLKEEPER, SCRIPT, Arena, arena
from results import judge, keep, show_counts

from poolkeeper.api.names import PoolRef
from poolkeeper.sandbox.loopback import HOST, ask, reserve_port

REPLICAS, POOLS_IN_A_NAMESPACE, _CREATIONS_AT_ONCE = 10, 100, 16


async def create(ring: Arena, contender: str, refs: list[PoolRef]) -> dict[str, float]:
    gauges, queue = ring.gauges, refs[::-1]
    for namespace in {ref.namespace for ref in refs}:
        await ring.make_namespace(namespace)
    await ring.make_pool("default", "first", 1)
    await ring.until_ready("default", "first", 1)
    await gauges.until_idle()

    at_first = gauges.megabytes(contender)

    async def make() -> None:
        while queue:
            ref = queue.pop()
            await ring.make_pool(ref.namespace, ref.name, REPLICAS)

    written, cpu, started = await gauges.writes(), gauges.cpu_seconds(), time.monotonic()
    with gauges.profile(contender, "fleet"):
        await asyncio.gather(*(make() for _ in range(_CREATIONS_AT_ONCE)))
        seconds = await ring.ready.until(lambda: len(ring.ready.facts) > len(refs)) - started
    spent = gauges.cpu_seconds() - cpu
    await gauges.until_idle()
    megabytes, writes = gauges.megabytes(contender), await gauges.writes() - written
    memory = f"from {at_first:.0f} to {megabytes:.0f} MB"
    print(f"{len(refs)} new pools, to all Ready: {contender} {seconds:.1f} s, {memory}")
    show_counts("CPU seconds", spent)
    show_counts("writes for each pool", {kind: n / len(refs) for kind, n in writes.items()})
    if contender == POOLKEEPER:
        sample = refs[:: max(len(refs) // 50, 1)]
        actions = sum([await gauges.actions(ref) for ref in sample], Counter())
        show_counts("actions for each pool", {k: n / len(sample) for k, n in actions.items()})
    added = megabytes - at_first
    return {"seconds": seconds, "own CPU seconds": spent[contender], "added megabytes": added}


async def rest(ring: Arena, refs: list[PoolRef], seconds: float) -> None:
    gauges = ring.gauges
    written, positions = await gauges.writes(), await gauges.positions(refs)
    cpu, sizes, started = gauges.cpu_seconds(), [], time.monotonic()
    print(f"{len(refs) * REPLICAS} workers at rest, for {seconds:.0f} s", flush=True)
    with gauges.profile(POOLKEEPER, "rest"):
        while (left := started + seconds - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 5))
            sizes.append(gauges.megabytes(POOLKEEPER))
    judge("of a core", 100 * (gauges.cpu_seconds() - cpu)[POOLKEEPER] / seconds, 2, "%")
    judge("memory", max(sizes), 400, " MB")
    await judge_silence(ring, refs, written, positions)


async def restart(ring: Arena, refs: list[PoolRef], port: int) -> None:
    gauges, operator = ring.gauges, ring.gauges.services[POOLKEEPER]
    written, positions = await gauges.writes(), await gauges.positions(refs)
    await asyncio.to_thread(operator.stop)
    started = time.monotonic()
    operator.launch()
    await asyncio.to_thread(operator.wait_for, [lambda: ask(port, "/readyz") == 200])
    print("A restart with those pools")
    judge("ready after", time.monotonic() - started, 30, " s")
    await gauges.until_idle()
    print(f"  idle after {time.monotonic() - started:.1f} s, {gauges.megabytes(POOLKEEPER):.0f} MB")
    await judge_silence(ring, refs, written, positions)


async def judge_silence(
    ring: Arena, refs: list[PoolRef], written: Counter[str], positions: dict[str, int]
) -> None:
    writes = await ring.gauges.writes() - written
    judge(f"writes{f' {dict(writes)}' if writes else ''}", writes.total(), 0)
    now = await ring.gauges.positions(refs)
    judge("history events", sum(n - positions.get(run, 0) for run, n in now.items()), 0)


async def run(contender: str, pools: int, rest_seconds: float) -> dict[str, float]:
    """On a sandbox of its own, so that no contender inherits another's objects."""
    refs = [
        PoolRef(contender, f"team-{n // POOLS_IN_A_NAMESPACE}", f"pool-{n}") for n in range(pools)
    ]
    with ExitStack() as held:
        port = reserve_port(held)
        async with arena() as ring:
            health = [f"--http-address={HOST}:{port}"] * (contender == POOLKEEPER)
            ring.enter(contender, None, *health)
            figures = await create(ring, contender, refs)
            if contender == POOLKEEPER and rest_seconds:
                await rest(ring, refs, rest_seconds)
                await restart(ring, refs, port)
            return figures


async def measure(contenders: list[str], sizes: list[int], rest_seconds: float) -> None:
    fewest, most = min(sizes), max(sizes)
    figures = {
        name: {n: await run(name, n, rest_seconds * (n == most)) for n in sorted(sizes)}
        for name in contenders
    }
    keep("fleet", figures)
    if not (ours := figures.get(POOLKEEPER)):
        return
    print(f"{most} new pools, compared")
    if SCRIPT in figures:
        judge("over the floor", ours[most]["seconds"] / figures[SCRIPT][most]["seconds"], 2, "x")
    for what in ours[most] if fewest < most else ():
        growth = ours[most][what] / ours[fewest][what]
        judge(f"{what} over {fewest} pools'", growth, most / fewest, "x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--pools", nargs="+", type=int, default=[100, 1000])
    parser.add_argument("--rest", type=float, default=600, help="seconds; 0 skips the restart too")
    options = parser.parse_args()
    asyncio.run(measure(options.contenders, options.pools, options.rest))
