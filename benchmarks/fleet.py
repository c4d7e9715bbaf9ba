"""Many pools of 10 are created at once. Then Poolkeeper is left alone with them, and restarted."""

import argparse
import asyncio
import time
from collections import Counter
from contextlib import ExitStack
from statistics import mean

import command
from bench import CONTENDERS, POOLKEEPER, SCRIPT, Bench, running_bench
from results import check_target, save, show_counts, show_times

from poolkeeper.api.names import PoolRef
from poolkeeper.sandbox.loopback import HOST, ask, reserve_port

REPLICAS, POOLS_IN_A_NAMESPACE, _CREATIONS_AT_ONCE = 10, 100, 16
_SIGNALS_AT_ONCE, _METADATA = 4, "__temporal_workflow_metadata"
_REGISTRY, _FEW_POOLS = "shared", 20
# A little over the default `--resync`.
_ONE_RESYNC = 65


async def create(
    bench: Bench, contender: str, refs: list[PoolRef], on_redis: bool
) -> dict[str, float]:
    usage, queue = bench.usage, refs[::-1]
    spec = {"registryRef": {"name": _REGISTRY}} if on_redis else {}
    for namespace in {ref.namespace for ref in refs}:
        await bench.create_namespace(namespace)
        if on_redis:
            await bench.create_redis_registry(namespace, _REGISTRY)
    await bench.create_pool("default", "first", 1)
    await bench.until_ready("default", "first", 1)
    await usage.until_idle()

    at_first = usage.megabytes(contender)

    async def create_pools() -> None:
        while queue:
            ref = queue.pop()
            await bench.create_pool(ref.namespace, ref.name, REPLICAS, **spec)

    written, cpu, started = await usage.writes(), usage.cpu_seconds(), time.monotonic()
    with usage.profile(contender, "fleet"):
        await asyncio.gather(*(create_pools() for _ in range(_CREATIONS_AT_ONCE)))
        seconds = await bench.ready.until(lambda: len(bench.ready.entries) > len(refs)) - started
    spent = usage.cpu_seconds() - cpu
    await usage.until_idle()
    megabytes, writes = usage.megabytes(contender), await usage.writes() - written
    memory = f"from {at_first:.0f} to {megabytes:.0f} MB"
    print(f"{len(refs)} new pools, to all Ready: {contender} {seconds:.1f} s, {memory}")
    show_counts("CPU seconds", spent)
    show_counts("writes for each pool", {kind: n / len(refs) for kind, n in writes.items()})
    if contender == POOLKEEPER:
        sample = refs[:: max(len(refs) // 50, 1)]
        actions = sum([await usage.actions(ref) for ref in sample], Counter())
        show_counts("actions for each pool", {k: n / len(sample) for k, n in actions.items()})
    if contender == POOLKEEPER and len(refs) == _FEW_POOLS:
        check_target("memory at rest", megabytes, 110, " MB")
    added = megabytes - at_first
    return {"seconds": seconds, "own CPU seconds": spent[contender], "added megabytes": added}


async def rest(bench: Bench, refs: list[PoolRef], seconds: float) -> None:
    usage = bench.usage
    written, positions = await usage.writes(), await usage.positions(refs)
    cpu, sizes, started = usage.cpu_seconds(), [], time.monotonic()
    print(f"{len(refs) * REPLICAS} workers at rest, for {seconds:.0f} s", flush=True)
    with usage.profile(POOLKEEPER, "rest"):
        while (left := started + seconds - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 5))
            sizes.append(usage.megabytes(POOLKEEPER))
    check_target("of a core", 100 * (usage.cpu_seconds() - cpu)[POOLKEEPER] / seconds, 2, "%")
    check_target("memory", max(sizes), 400, " MB")
    await check_quiet(bench, refs, written, positions)


async def age(bench: Bench, refs: list[PoolRef], events: int) -> None:
    """The operator keeps each run in memory, at a cost that grows with the run's history.

    Each signal causes an observation. Rollouts would take ten times as long to add the events."""
    usage, at_first = bench.usage, bench.usage.megabytes(POOLKEEPER)

    async def signal(queue: list[PoolRef]) -> None:
        while queue:
            handle = bench.temporal.get_workflow_handle(queue.pop().workflow_id)
            await handle.signal("reconcile", "a benchmark lengthens the history")

    # A few pools at a time, or each signal would find its run evicted and cause a replay.
    for start in range(0, len(refs), POOLS_IN_A_NAMESPACE):
        some = refs[start : start + POOLS_IN_A_NAMESPACE]
        while mean((await usage.positions(some[:5])).values()) < events:
            queue = some[::-1]
            await asyncio.gather(*(signal(queue) for _ in range(_SIGNALS_AT_ONCE)))
        print(f"  {start + len(some)} pools, {usage.megabytes(POOLKEEPER):.0f} MB", flush=True)
    await usage.until_idle()
    length = mean((await usage.positions(refs)).values())
    print(f"Histories of {length:.0f} events, from {at_first:.0f} MB")
    check_target("memory with old histories", usage.megabytes(POOLKEEPER), 350, " MB")

    seconds: dict[str, list[float]] = {"first": [], "second": []}
    for ref in refs[:_FEW_POOLS]:
        for samples in seconds.values():
            started = time.monotonic()
            await bench.temporal.get_workflow_handle(ref.workflow_id).query(_METADATA)
            samples.append(time.monotonic() - started)
    show_times("Two queries of a run that was used long ago, and may need a replay", seconds)


async def restart(bench: Bench, refs: list[PoolRef], port: int, watch_for: float) -> None:
    usage, operator = bench.usage, bench.usage.services[POOLKEEPER]
    written, positions = await usage.writes(), await usage.positions(refs)
    await asyncio.to_thread(operator.stop)
    started = time.monotonic()
    operator.launch()
    await asyncio.to_thread(operator.wait_for, [lambda: ask(port, "/readyz") == 200])
    print("A restart with those pools")
    check_target("ready after", time.monotonic() - started, 30, " s")
    await usage.until_idle()
    print(f"  idle after {time.monotonic() - started:.1f} s, {usage.megabytes(POOLKEEPER):.0f} MB")
    await asyncio.sleep(watch_for)
    await check_quiet(bench, refs, written, positions)


async def check_quiet(
    bench: Bench, refs: list[PoolRef], written: Counter[str], positions: dict[str, int]
) -> None:
    writes = await bench.usage.writes() - written
    check_target(f"writes{f' {dict(writes)}' if writes else ''}", writes.total(), 0)
    now = await bench.usage.positions(refs)
    check_target("history events", sum(n - positions.get(run, 0) for run, n in now.items()), 0)


async def run(
    contender: str, pools: int, rest_seconds: float, on_redis: bool, events: int
) -> dict[str, float]:
    """Use a new sandbox, so that no contender inherits another's objects."""
    refs = [
        PoolRef(contender, f"team-{n // POOLS_IN_A_NAMESPACE}", f"pool-{n}") for n in range(pools)
    ]
    with ExitStack() as exit_stack:
        port = reserve_port(exit_stack)
        async with running_bench() as bench:
            health = [f"--http-address={HOST}:{port}"] * (contender == POOLKEEPER)
            bench.start(contender, None, *health)
            figures = await create(bench, contender, refs, on_redis and contender == POOLKEEPER)
            if contender == POOLKEEPER and rest_seconds > 0:
                await rest(bench, refs, rest_seconds)
            if contender == POOLKEEPER and events > 0:
                await age(bench, refs, events)
            if contender == POOLKEEPER and rest_seconds > 0:
                await restart(bench, refs, port, min(rest_seconds, _ONE_RESYNC))
            return figures


async def measure(
    contenders: list[str], sizes: list[int], rest_seconds: float, on_redis: bool, events: int
) -> None:
    *_, fewer, most = sorted([min(sizes), *sizes])
    figures = {
        name: {
            n: await run(name, n, rest_seconds * (n == most), on_redis, events * (n == most))
            for n in sorted(sizes)
        }
        for name in contenders
    }
    save("fleet-on-redis" if on_redis else "fleet", figures)
    if not (ours := figures.get(POOLKEEPER)):
        return
    if SCRIPT in figures:
        ratio = ours[most]["seconds"] / figures[SCRIPT][most]["seconds"]
        check_target(f"{most} pools' seconds over the floor", ratio, 1.8, "x")
    for what in ours[most] if fewer < most else ():
        growth, limit = ours[most][what] / ours[fewer][what], most / fewer
        if what == "seconds" and SCRIPT in figures:
            limit = round(1.1 * figures[SCRIPT][most][what] / figures[SCRIPT][fewer][what], 1)
        check_target(f"{most} pools' {what} over {fewer} pools'", growth, limit, "x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    sizes = [_FEW_POOLS, 100, 1000]
    parser.add_argument("--pools", nargs="+", type=command.positive_integer, default=sizes)
    parser.add_argument(
        "--rest", type=float, default=_ONE_RESYNC, help="seconds; 0 skips the restart"
    )
    parser.add_argument("--redis", action="store_true", help="a registry to each namespace")
    parser.add_argument("--events", type=int, default=380, help="to lengthen each history to")
    options = parser.parse_args()
    command.run(
        measure(options.contenders, options.pools, options.rest, options.redis, options.events)
    )
