"""Pods are replaced at a steady rate for a long time. Do memory and history stay bounded?"""

import argparse
import asyncio
import itertools
import statistics
import time

import command
from arena import POOLKEEPER, arena
from results import judge, keep

POOLS, REPLICAS = 4, 25
# Where the workflow continues as new, and what it may add before it has an idle moment.
# A rate that leaves it none makes for longer runs.
_LONGEST_HISTORY = 1000 + 200
# Less than a leak of one object for each would show as.
_MOST_KILOBYTES_FOR_A_POD = 1


async def measure(minutes: float, per_second: float) -> None:
    sizes: list[tuple[float, float]] = []
    async with arena() as ring:
        await ring.enter_all([POOLKEEPER])
        crews = [await ring.crew(POOLKEEPER, f"crew-{n}", REPLICAS) for n in range(POOLS)]
        started = time.monotonic()
        for crew in itertools.cycle(crews):
            if (elapsed := time.monotonic() - started) > minutes * 60:
                break
            sizes.append((elapsed / 60, ring.gauges.megabytes(POOLKEEPER)))
            await crew.until_whole()
            uid, pod = crew.oldest()
            await crew.delete_pod(uid, pod)
            await crew.until_out_of_service(uid)
            await asyncio.sleep(started + len(sizes) / per_second - time.monotonic())
        runs = [run for crew in crews for run in await ring.gauges.runs(crew.ref)]

    def megabytes(third: int) -> float:
        return statistics.median(mb for minute, mb in sizes if 3 * minute // minutes == third)

    print(
        f"{len(sizes)} pods replaced in {minutes:g} minutes, by {len(runs)} runs of {POOLS} pools"
    )
    print(f"  memory in each third: {', '.join(f'{megabytes(n):.0f} MB' for n in range(3))}")
    # The first third is left to caches and the allocator, to reach their working size.
    warm = sizes[len(sizes) // 3 :]
    slope, _ = statistics.linear_regression(range(len(warm)), [1000 * mb for _, mb in warm])
    judge("growth for each pod since the first third", slope, _MOST_KILOBYTES_FOR_A_POD, " kB")
    judge("events in the longest history", max(map(len, runs)), _LONGEST_HISTORY)
    keep("soak", {"megabytes": sizes})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=command.positive, default=30)
    parser.add_argument("--per-second", type=command.positive, default=2, help="pods to replace")
    options = parser.parse_args()
    command.run(measure(options.minutes, options.per_second))
