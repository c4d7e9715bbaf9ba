"""Jobs killed by scale-downs and rollouts under load, in a Deployment and in pools."""

import argparse
import asyncio
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import command
from bench import POOLKEEPER, Bench, running_bench
from environment import NAMESPACE
from results import check_target, percentile

from poolkeeper.api.kinds import DEPLOYMENT, POD, SECRET, WORKER_POOL, WORKER_REGISTRY, Json, Kind
from poolkeeper.sandbox.loopback import reserve_port
from poolkeeper.sandbox.observer import History, is_ending, observe
from support.queues.journal import Journal
from support.queues.systems import CONCURRENCY, Broker, Celery, Probed, System
from support.waiting import eventually

JOB_SECONDS = 4
SCALE_DOWNS_PER_ROLLOUT = 5


class Contender:
    def __init__(self, bench: Bench, name: str, kind: Kind, system: System, folder: Path) -> None:
        (folder / name).mkdir()
        self.name, self.journal = name, Journal(folder / name)
        self._kube, self._kind, self._system = bench.kube, kind, system

    async def run(self, pods: History, rollouts: int) -> None:
        spec: Json = {"replicas": 0, "template": self._template(0)}
        if self._kind == DEPLOYMENT:
            spec["selector"] = {"matchLabels": {"app": self.name}}
        else:
            spec["drain"] = self._system.drain
            spec |= {"registryRef": {"name": "broker"}} if self._system.registry_type else {}
        await self._kube.create(
            self._kind, NAMESPACE, {"metadata": {"name": self.name}, "spec": spec}
        )
        feeding = asyncio.create_task(self._feed())
        for version in range(1, rollouts + 1):
            for replicas in range(SCALE_DOWNS_PER_ROLLOUT + 1, 0, -1):
                await self._edit({"replicas": replicas})
                await self._until_working(pods, replicas, set())
            old = self._pods(pods)
            await self._edit({"template": self._template(version)})
            await self._until_working(pods, 1, old)
        feeding.cancel()
        await eventually(lambda: not self._running_in(self._pods(pods)), 120)

    def reactions(self, pods: History) -> list[float]:
        """From each drained pod's last job to the start of its deletion."""
        last = {pod: at for _, pod, at in self.journal.events("end")}
        offset = time.time() - time.monotonic()
        endings = {pod: next(filter(is_ending, pods.states[pod]), None) for pod in last}
        return [state["seen"] + offset - last[pod] for pod, state in endings.items() if state]

    async def _feed(self) -> None:
        """Keep a few jobs in the queue, and so every slot busy."""
        server = self._system.broker.redis()
        while True:
            for _ in range(CONCURRENCY - sum(map(server.llen, self._system.queues))):
                self._system.send(self.journal.new_job(JOB_SECONDS))
            await asyncio.sleep(0.25)

    async def _until_working(self, pods: History, n: int, without: set[str]) -> None:
        def check() -> bool:
            live = self._pods(pods)
            return len(live) == n and not live & without and set(self._running_in(live)) == live

        await eventually(check, 300)

    def _running_in(self, pods: set[str]) -> list[str]:
        return [pod for pod in self.journal.running().values() if pod in pods]

    def _pods(self, pods: History) -> set[str]:
        names = (pod["metadata"]["name"] for pod in pods.current.values())
        return {name for name in names if name.startswith(f"{self.name}-")}

    def _template(self, version: int) -> Json:
        return self._system.template(f"v{version}") | {"metadata": {"labels": {"app": self.name}}}

    async def _edit(self, spec: Json) -> None:
        await self._kube.patch(self._kind, NAMESPACE, self.name, {"spec": spec})


async def measure(rollouts: int, folder: Path, port: int) -> None:
    async with running_bench() as bench, observe(bench.kube, POD, NAMESPACE) as pods:
        bench.start(POOLKEEPER)
        broker, named = Broker.valkey(bench.sandbox), {"metadata": {"name": "broker"}}
        registry = {"celery": {"url": broker.url, "secretRef": {"name": "broker"}}}
        await bench.kube.create(SECRET, NAMESPACE, named | {"stringData": broker.secret})
        await bench.kube.create(WORKER_REGISTRY, NAMESPACE, named | {"spec": registry})
        options = "prefork", "--prefetch-multiplier=1"
        contenders = [
            Contender(bench, "deployment", DEPLOYMENT, Celery(broker, *options), folder),
            Contender(bench, "celery", WORKER_POOL, Celery(broker, *options), folder),
            Contender(bench, "probed", WORKER_POOL, Probed(broker, port), folder),
        ]
        await asyncio.gather(*(contender.run(pods, rollouts) for contender in contenders))

    print(f"{rollouts * SCALE_DOWNS_PER_ROLLOUT} scale-downs and {rollouts} rollouts each")
    for contender in contenders:
        starts, ends = (contender.journal.events(kind) for kind in ("start", "end"))
        killed, repeated = len(starts) - len(ends), len(starts) - len({job for job, *_ in starts})
        print(f"{contender.name}: {len(starts)} jobs, {killed} killed, {repeated} started twice")
        if contender.name != "deployment":
            seconds = contender.reactions(pods)
            check_target("jobs killed", killed, 0)
            print(f"  last job to the pod's deletion, {len(seconds)} samples")
            for label, value in (("median", 50), ("p90", 90)):
                check_target(label, percentile(seconds, value), 3, " s")
            check_target("worst", max(seconds), 3, " s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=command.positive_integer, default=10)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        command.run(measure(parser.parse_args().rollouts, Path(scratch), reserve_port(stack)))
