"""What a fleet costs in Temporal actions and in memory, with more replicas and with more shards."""

import argparse
import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack

import command
from bench import POOLKEEPER, Bench, running_bench
from results import check_target, save, show_counts

from poolkeeper.api.kinds import WORKER
from poolkeeper.api.names import PoolRef
from poolkeeper.api.shard import Shard
from poolkeeper.sandbox.loopback import HOST, ask, reserve_port

_MOST_SAMPLED = 100


async def start(bench: Bench, ports: ExitStack, shards: int, replicas: int) -> list[str]:
    """Start the operator's processes, and return their names once all are ready."""
    names = []
    for shard in Shard(1, shards).with_siblings():
        for number in range(1, replicas + 1):
            name, port = f"shard-{shard.number}-replica-{number}", reserve_port(ports)
            bench.start_replica(name, f"--shard={shard}", f"--http-address={HOST}:{port}")
            await until_ready(bench, name, port)
            names.append(name)
    return names


async def until_ready(bench: Bench, name: str, port: int) -> None:
    wait_for = bench.usage.services[name].wait_for
    await asyncio.to_thread(wait_for, [lambda: ask(port, "/readyz") == 200])


async def run(shards: int, replicas: int, options: argparse.Namespace) -> dict[str, float]:
    """Create the fleet and roll out a version to it, in a new sandbox."""
    size, at_once = options.workers, asyncio.Semaphore(options.at_once)
    refs = [
        PoolRef(POOLKEEPER, f"team-{n % options.namespaces}", f"pool-{n}")
        for n in range(options.pools)
    ]
    async with AsyncExitStack() as exit_stack:
        ports = exit_stack.enter_context(ExitStack())
        bench = await exit_stack.enter_async_context(running_bench())
        for namespace in {ref.namespace for ref in refs}:
            await bench.create_namespace(namespace)
        usage, names = bench.usage, await start(bench, ports, shards, replicas)
        old = await bench.watch(
            WORKER, lambda w: w["spec"]["version"] == "v1" and w["spec"]["pool"]
        )
        await usage.until_idle()
        at_first, started = [usage.megabytes(name) for name in names], time.monotonic()

        async def create_and_roll_out(ref: PoolRef) -> None:
            async with at_once:
                await bench.create_pool(ref.namespace, ref.name, size)
                await bench.until_ready(ref.namespace, ref.name, size)
                await old.until(lambda: ref.name in old.entries.values())
                await bench.edit_pool(ref.namespace, ref.name, version="v2")
                await old.until(lambda: ref.name not in old.entries.values())
                await bench.until_ready(ref.namespace, ref.name, size)

        await asyncio.gather(*map(create_and_roll_out, refs))
        seconds = time.monotonic() - started
        await usage.until_idle()
        megabytes = [usage.megabytes(name) for name in names]
        sample = refs[:: max(len(refs) // _MOST_SAMPLED, 1)]
        actions = sum([await usage.actions(ref) for ref in sample], Counter())

    added, each = [b - a for a, b in zip(at_first, megabytes, strict=True)], len(sample)
    print(
        f"{shards} x {replicas} (shards x replicas): {len(refs)} pools of {size}, {seconds:.0f} s"
    )
    show_counts(
        f"{actions.total() / each:.1f} actions for each pool",
        {kind: n / each for kind, n in actions.items()},
    )
    sizes = (f"{now:.0f} (+{more:.0f})" for now, more in zip(megabytes, added, strict=True))
    print(f"  MB for each replica: {', '.join(sizes)}", flush=True)
    return {"actions": actions.total() / each, "added megabytes": max(added), "seconds": seconds}


async def measure(options: argparse.Namespace) -> None:
    more = sorted(set(options.processes) - {1})
    layouts = [(1, 1), *((1, n) for n in more), *((n, 1) for n in more)]
    figures = {f"{s} x {r}": await run(s, r, options) for s, r in layouts}
    save("replicas", figures)
    for name, found in list(figures.items())[1:]:
        ratio = found["actions"] / figures["1 x 1"]["actions"]
        check_target(f"actions of {name} over 1 x 1", round(ratio, 1), 1, "x")


if __name__ == "__main__":
    parser, number = argparse.ArgumentParser(description=__doc__), command.positive_integer
    parser.add_argument("--processes", nargs="+", type=number, default=[2, 4], help="besides 1")
    parser.add_argument("--pools", type=number, default=24)
    parser.add_argument("--workers", type=number, default=10, help="in each pool")
    parser.add_argument("--namespaces", type=number, default=24)
    parser.add_argument("--at-once", type=number, default=4, help="pools that change together")
    command.run(measure(parser.parse_args()))
