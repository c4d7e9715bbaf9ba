"""How soon a deleted pod's worker is Draining, and a deleted ConfigMap is back."""

import argparse
import asyncio
import time

import command
from arena import CONTENDERS, KOPF, POOLKEEPER, Arena, Crew, Tally, arena
from results import judge, judge_medians, keep, percentile, show_times

from poolkeeper.api.kinds import CONFIG_MAP, POD, WORKER
from poolkeeper.sandbox.node.names import IGNORE

SETTINGS = {"name": "settings", "template": {"apiVersion": "v1", "kind": "ConfigMap", "data": {}}}
# Poolkeeper backs off from what is undone again within a second, taking it for a rival program.
_BETWEEN_REPAIRS = 1.1


async def time_drain(ring: Arena, crew: Crew, *, on_idle_machine: bool = True) -> float:
    uid, pod = crew.oldest()
    # A hollow pod would vanish at once. A real one stays for as long as it takes to stop.
    lingering = {"metadata": {"annotations": {IGNORE: "true"}}}
    await ring.kube.patch(POD, crew.ref.namespace, pod, lingering)
    if on_idle_machine:
        await ring.gauges.until_idle()
    drained = asyncio.create_task(crew.until_out_of_service(uid))
    started = time.monotonic()
    await crew.delete_pod(uid, pod)
    elapsed = await drained - started
    worker = await ring.kube.get(WORKER, crew.ref.namespace, uid)
    assert worker and worker["spec"]["state"] == "Draining"
    await crew.delete_pod(uid, pod, grace_seconds=0)
    await crew.until_whole()
    return elapsed


async def time_repair(ring: Arena, crew: Crew, uids: Tally[str]) -> float:
    key = crew.ref.namespace, crew.ref.object_name(SETTINGS["name"])
    old = uids.facts[key]
    await ring.gauges.until_idle()
    back = asyncio.create_task(uids.until(lambda: uids.facts.get(key, old) != old))
    started = time.monotonic()
    await ring.kube.delete(CONFIG_MAP, *key, uid=old)
    return await back - started


async def measure(contenders: list[str], samples: int) -> None:
    drains: dict[str, list[float]] = {name: [] for name in contenders}
    repairs: dict[str, list[float]] = {name: [] for name in contenders}
    async with arena() as ring:
        await ring.enter_all(contenders)
        crews = {
            name: await ring.crew(name, "crew", 10, resources=[SETTINGS]) for name in contenders
        }
        uids = await ring.watch(CONFIG_MAP, lambda obj: obj["metadata"]["uid"])
        with ring.gauges.profile(contenders[-1], "reaction"):
            for _ in range(samples):
                for name, crew in crews.items():
                    drains[name].append(await time_drain(ring, crew))
        for _ in range(max(samples // 4, 2)):
            for name, crew in crews.items():
                repairs[name].append(await time_repair(ring, crew, uids))
            await asyncio.sleep(_BETWEEN_REPAIRS)

    show_times("One pod deleted, to its worker Draining", drains)
    judge_medians(drains, POOLKEEPER, KOPF, 4)
    judge("p99", 1000 * percentile(drains[contenders[-1]], 99), 250, " ms")
    show_times("A rendered object deleted, to its being back", repairs)
    judge_medians(repairs, POOLKEEPER, KOPF, 4)
    keep("reaction", {"drain": drains, "repair": repairs})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=command.how_many, default=100)
    command.run(measure(list(CONTENDERS), parser.parse_args().samples))
