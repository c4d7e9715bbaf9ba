"""Pods are replaced at a steady rate for a long time. Do memory and history stay bounded?"""

import argparse
import asyncio
import itertools
import statistics
import time

import command
from bench import POOLKEEPER, running_bench
from results import check_target, save

POOLS, REPLICAS = 4, 25
# The length at which the workflow continues as new, plus the events that it may add before it is
# next idle. A rate that never lets the workflow idle gives longer runs.
_LONGEST_HISTORY = 1000 + 200
# A leak of one object for each pod would exceed this.
_MOST_KILOBYTES_FOR_A_POD = 1


async def measure(minutes: float, per_second: float) -> None:
    sizes: list[tuple[float, float]] = []
    async with running_bench() as bench:
        await bench.start_all([POOLKEEPER])
        pools = [await bench.ready_pool(POOLKEEPER, f"crew-{n}", REPLICAS) for n in range(POOLS)]
        started = time.monotonic()
        for pool in itertools.cycle(pools):
            if (elapsed := time.monotonic() - started) > minutes * 60:
                break
            sizes.append((elapsed / 60, bench.usage.megabytes(POOLKEEPER)))
            await pool.until_full()
            uid, pod = pool.oldest()
            await pool.delete_pod(uid, pod)
            await pool.until_out_of_service(uid)
            await asyncio.sleep(started + len(sizes) / per_second - time.monotonic())
        runs = [run for pool in pools for run in await bench.usage.runs(pool.ref)]

    def megabytes(third: int) -> float:
        return statistics.median(mb for minute, mb in sizes if 3 * minute // minutes == third)

    print(
        f"{len(sizes)} pods replaced in {minutes:g} minutes, by {len(runs)} runs of {POOLS} pools"
    )
    print(f"  memory in each third: {', '.join(f'{megabytes(n):.0f} MB' for n in range(3))}")
    # The first third is left to caches and the allocator, to reach their working size.
    warm = sizes[len(sizes) // 3 :]
    slope, _ = statistics.linear_regression(range(len(warm)), [1000 * mb for _, mb in warm])
    check_target(
        "growth for each pod since the first third", slope, _MOST_KILOBYTES_FOR_A_POD, " kB"
    )
    check_target("events in the longest history", max(map(len, runs)), _LONGEST_HISTORY)
    save("soak", {"megabytes": sizes})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=command.positive, default=30)
    parser.add_argument("--per-second", type=command.positive, default=2, help="pods to replace")
    options = parser.parse_args()
    command.run(measure(options.minutes, options.per_second))
