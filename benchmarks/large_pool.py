"""Whether a pool's size slows its own reaction, and whether its churn slows another pool's."""

import argparse
import asyncio
import time

from arena import POOLKEEPER, Arena, Crew, arena
from reaction import time_drain
from results import judge, judge_medians, keep, percentile, show_times

SMALL, LARGE, BESIDE_CHURN = "pool of 10", "large pool", "beside churn"
_CHURN_AT_ONCE = 100


async def churn(crew: Crew, replaced: list[float]) -> None:
    """Delete pods a batch at a time, as fast as they are replaced."""
    while True:
        doomed = [(uid, pod) for (_, uid), pod in crew.active.facts.items()][:_CHURN_AT_ONCE]
        for uid, pod in doomed:
            await crew.delete_pod(uid, pod)
        for uid, _ in doomed:
            await crew.until_out_of_service(uid)
            replaced.append(time.monotonic())
        await crew.active.until(lambda: len(crew.active.facts) == crew.size)


async def time_beside_churn(ring: Arena, quiet: Crew, noisy: Crew, samples: int) -> list[float]:
    replaced: list[float] = []
    churning, started = asyncio.create_task(churn(noisy, replaced)), time.monotonic()
    with ring.gauges.profile(POOLKEEPER, "churn"):
        seconds = [await time_drain(ring, quiet, on_idle_machine=False) for _ in range(samples)]
    if churning.done() or len(replaced) < 2 * _CHURN_AT_ONCE:
        raise RuntimeError("the large pool did not churn; take more samples")
    churning.cancel()
    print(
        f"The large pool replaced {len(replaced) / (time.monotonic() - started):.0f} pods a second"
    )
    return seconds


async def measure(pods: int, samples: int) -> None:
    async with arena() as ring:
        await ring.make_namespace(POOLKEEPER)
        await ring.make_namespace("large")
        ring.enter(POOLKEEPER)
        crews = {SMALL: await ring.crew(POOLKEEPER, "small", 10)}
        started = time.monotonic()
        crews[LARGE] = await ring.crew("large", "large", pods)
        print(f"A new pool of {pods} was Ready in {time.monotonic() - started:.0f} s")

        seconds: dict[str, list[float]] = {name: [] for name in crews}
        for _ in range(max(samples // 3, 1)):
            for name, crew in crews.items():
                seconds[name].append(await time_drain(ring, crew))
        seconds[BESIDE_CHURN] = await time_beside_churn(ring, crews[SMALL], crews[LARGE], samples)
        runs = await ring.gauges.runs(crews[LARGE].ref)
        megabytes = ring.gauges.megabytes(POOLKEEPER)

    show_times("One pod deleted, to its worker Draining", seconds)
    judge_medians(seconds, LARGE, SMALL, 2)
    judge("p99 beside churn", 1000 * percentile(seconds[BESIDE_CHURN], 99), 1000, " ms")
    # An event holds its payloads, so none is larger.
    judge(
        "largest event", max(event.ByteSize() for run in runs for event in run) / 1024, 64, " KiB"
    )
    print(f"  the operator had {megabytes:.0f} MB")
    keep("large_pool", seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--samples", type=int, default=120)
    options = parser.parse_args()
    asyncio.run(measure(options.pods, options.samples))
