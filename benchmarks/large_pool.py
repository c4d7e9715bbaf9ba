"""Whether a pool's size slows its own reaction, and whether its churn slows another pool's."""

import argparse
import asyncio
import time

import command
from arena import POOLKEEPER, Arena, Crew, arena
from reaction import time_drain
from results import judge, judge_medians, keep, percentile, show_times

SMALL, LARGE, BESIDE_CHURN, IN_CHURN = "pool of 10", "large pool", "beside churn", "in churn"
_CHURN_AT_ONCE, _FEWEST_BATCHES = 100, 2


async def churn(crew: Crew, lags: list[float]) -> None:
    """Delete pods a batch at a time, as fast as they are replaced. A lag is from the batch's last
    deletion until all of it is out of service."""
    while True:
        doomed = [(uid, pod) for (_, uid), pod in crew.active.facts.items()][:_CHURN_AT_ONCE]
        for uid, pod in doomed:
            await crew.delete_pod(uid, pod)
        deleted = time.monotonic()
        lags.append(max([await crew.until_out_of_service(uid) for uid, _ in doomed]) - deleted)
        await crew.active.until(lambda: len(crew.active.facts) == crew.size)


async def time_churn(ring: Arena, quiet: Crew, noisy: Crew, samples: int) -> dict[str, list[float]]:
    lags, seconds, started = list[float](), list[float](), time.monotonic()
    async with asyncio.TaskGroup() as group:
        churning = group.create_task(churn(noisy, lags))
        with ring.gauges.profile(POOLKEEPER, "churn"):
            while len(seconds) < samples or len(lags) < _FEWEST_BATCHES:
                seconds.append(await time_drain(ring, quiet, on_idle_machine=False))
        churning.cancel()
    rate = len(lags) * min(noisy.size, _CHURN_AT_ONCE) / (time.monotonic() - started)
    print(f"The large pool replaced {rate:.0f} pods a second")
    return {BESIDE_CHURN: seconds, IN_CHURN: lags}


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
        seconds |= await time_churn(ring, crews[SMALL], crews[LARGE], samples)
        runs = await ring.gauges.runs(crews[LARGE].ref)
        megabytes = ring.gauges.megabytes(POOLKEEPER)

    lags = {IN_CHURN: seconds.pop(IN_CHURN)}
    show_times(f"The last of {_CHURN_AT_ONCE} pods deleted, to none of them Active", lags)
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
    parser.add_argument("--pods", type=command.how_many, default=5000)
    parser.add_argument("--samples", type=command.how_many, default=120)
    options = parser.parse_args()
    command.run(measure(options.pods, options.samples))
