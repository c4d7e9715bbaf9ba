"""Many pools of 10 are made at once. Then Poolkeeper is left alone with them, and restarted."""

import argparse
import asyncio
import time
from collections import Counter
from contextlib import ExitStack

import command
from arena import CONTENDERS, POOLKEEPER, SCRIPT, Arena, arena
from results import judge, keep, show_counts

from poolkeeper.api.names import PoolRef
from poolkeeper.sandbox.loopback import HOST, ask, reserve_port

REPLICAS, POOLS_IN_A_NAMESPACE, _CREATIONS_AT_ONCE = 10, 100, 16
_REGISTRY = "shared"
# A little over the default `--resync`.
_ONE_SWEEP = 65


async def create(
    ring: Arena, contender: str, refs: list[PoolRef], on_redis: bool
) -> dict[str, float]:
    gauges, queue = ring.gauges, refs[::-1]
    spec = {"registryRef": {"name": _REGISTRY}} if on_redis else {}
    for namespace in {ref.namespace for ref in refs}:
        await ring.make_namespace(namespace)
        if on_redis:
            await ring.make_redis_registry(namespace, _REGISTRY)
    await ring.make_pool("default", "first", 1)
    await ring.until_ready("default", "first", 1)
    await gauges.until_idle()

    at_first = gauges.megabytes(contender)

    async def make() -> None:
        while queue:
            ref = queue.pop()
            await ring.make_pool(ref.namespace, ref.name, REPLICAS, **spec)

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


async def restart(ring: Arena, refs: list[PoolRef], port: int, watch_for: float) -> None:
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
    await asyncio.sleep(watch_for)
    await judge_silence(ring, refs, written, positions)


async def judge_silence(
    ring: Arena, refs: list[PoolRef], written: Counter[str], positions: dict[str, int]
) -> None:
    writes = await ring.gauges.writes() - written
    judge(f"writes{f' {dict(writes)}' if writes else ''}", writes.total(), 0)
    now = await ring.gauges.positions(refs)
    judge("history events", sum(n - positions.get(run, 0) for run, n in now.items()), 0)


async def run(contender: str, pools: int, rest_seconds: float, on_redis: bool) -> dict[str, float]:
    """On a sandbox of its own, so that no contender inherits another's objects."""
    refs = [
        PoolRef(contender, f"team-{n // POOLS_IN_A_NAMESPACE}", f"pool-{n}") for n in range(pools)
    ]
    with ExitStack() as held:
        port = reserve_port(held)
        async with arena() as ring:
            health = [f"--http-address={HOST}:{port}"] * (contender == POOLKEEPER)
            ring.enter(contender, None, *health)
            figures = await create(ring, contender, refs, on_redis and contender == POOLKEEPER)
            if contender == POOLKEEPER and rest_seconds > 0:
                await rest(ring, refs, rest_seconds)
                await restart(ring, refs, port, min(rest_seconds, _ONE_SWEEP))
            return figures


async def measure(
    contenders: list[str], sizes: list[int], rest_seconds: float, on_redis: bool
) -> None:
    fewest, most = min(sizes), max(sizes)
    figures = {
        name: {n: await run(name, n, rest_seconds * (n == most), on_redis) for n in sorted(sizes)}
        for name in contenders
    }
    keep("fleet-on-redis" if on_redis else "fleet", figures)
    if not (ours := figures.get(POOLKEEPER)):
        return
    if SCRIPT in figures:
        ratio = ours[most]["seconds"] / figures[SCRIPT][most]["seconds"]
        judge(f"{most} pools' seconds over the floor", ratio, 2, "x")
    for what in ours[most] if fewest < most else ():
        growth = ours[most][what] / ours[fewest][what]
        judge(f"{most} pools' {what} over {fewest} pools'", growth, most / fewest, "x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--pools", nargs="+", type=command.how_many, default=[100, 1000])
    parser.add_argument("--rest", type=float, default=600, help="seconds; 0 skips the restart too")
    parser.add_argument("--redis", action="store_true", help="a registry to each namespace")
    options = parser.parse_args()
    command.run(measure(options.contenders, options.pools, options.rest, options.redis))
