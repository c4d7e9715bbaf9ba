"""All the pods of one pool are deleted at once. How soon is every worker Draining?"""

import argparse
import asyncio
import time

import command
from arena import CONTENDERS, KOPF, POOLKEEPER, Arena, Crew, arena
from results import judge, judge_medians, keep, show_counts, show_times

from poolkeeper.api.kinds import WORKER

_DELETIONS_AT_ONCE = 16


async def time_burst(ring: Arena, crew: Crew) -> tuple[float, float]:
    """From the first deletion, and from the last."""
    doomed = [(uid, pod) for (_, uid), pod in crew.active.facts.items()]

    async def delete() -> float:
        while doomed:
            await crew.delete_pod(*doomed.pop())
        return time.monotonic()

    started = time.monotonic()
    deleting = asyncio.gather(*(delete() for _ in range(_DELETIONS_AT_ONCE)))
    drained = await crew.active.until(lambda: not crew.active.facts)
    deleted, workers = max(await deleting), await ring.kube.items(WORKER, crew.ref.namespace)
    assert [worker["spec"]["state"] for worker in workers] == ["Draining"] * crew.size
    return drained - started, drained - deleted


async def measure(pods: int, rounds: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    lags: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    signals = []
    async with arena() as ring:
        await ring.enter_all(CONTENDERS)
        crews = {name: await ring.crew(name, "crew", pods) for name in CONTENDERS}
        node, gauges, ours = ring.sandbox.clusters[0].node, ring.gauges, crews[POOLKEEPER].ref
        for _ in range(rounds):
            for name, crew in crews.items():
                signalled = (await gauges.actions(ours))["signals"]
                await gauges.until_idle()
                node.pause()  # Or hollow pods would vanish at once, where real ones take a while.
                before = gauges.cpu_seconds()
                with gauges.profile(name, "burst"):
                    whole, lag = await time_burst(ring, crew)
                seconds[name].append(whole)
                lags[name].append(lag)
                show_counts(f"{name}, CPU seconds", gauges.cpu_seconds() - before)
                if name == POOLKEEPER:
                    await gauges.until_idle()
                    signals.append((await gauges.actions(ours))["signals"] - signalled)
                node.resume()
                await crew.until_whole()

    show_times(f"{pods} pods of one pool deleted at once, to all Draining", seconds)
    judge_medians(seconds, POOLKEEPER, KOPF, 1.1)
    judge("signals, in the worst round", max(signals), 50)
    show_times("The same, from the last deletion", lags)
    keep("burst", seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=command.how_many, default=1000)
    parser.add_argument("--rounds", type=command.how_many, default=3)
    options = parser.parse_args()
    command.run(measure(options.pods, options.rounds))
