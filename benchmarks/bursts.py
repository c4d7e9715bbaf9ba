"""One bursty load on Celery workers: in an autoscaled pool, and under a model of KEDA."""

import argparse
import asyncio
import csv
import tempfile
import time
from pathlib import Path

import command
from autoscaling import create_registries
from bench import POOLKEEPER, Bench, running_bench
from environment import NAMESPACE
from results import percentile

from baselines.keda import KedaModel
from poolkeeper.api.kinds import DEPLOYMENT, POD, Json
from poolkeeper.sandbox.observer import History, observe
from support.queues.journal import Journal
from support.queues.systems import CONCURRENCY, Broker, Celery

MOST_WORKERS = 8


class Contender:
    def __init__(self, name: str, broker: Broker, folder: Path) -> None:
        (folder / name).mkdir()
        self.name, self.journal = name, Journal(folder / name)
        self.system = Celery(broker, "threads")
        self.system.queues, self.system.prefetch = [name], 1
        self.sent_at: dict[str, float] = {}
        self.pod_seconds = 0

    def template(self) -> Json:
        spec = self.system.template()["spec"] | {"terminationGracePeriodSeconds": 30}
        return {"metadata": {"labels": {"app": self.name}}, "spec": spec}

    def send(self, seconds: float) -> None:
        self.system.send(job := self.journal.new_job(seconds), queue=self.name, countdown=None)
        self.sent_at[job[1]] = time.time()

    def count_pods(self, pods: History) -> int:
        count = sum(pod["metadata"]["labels"]["app"] == self.name for pod in pods.current.values())
        self.pod_seconds += count
        return count

    def report(self) -> None:
        starts = self.journal.events("start")
        waits = [at - self.sent_at[job] for job, _, at in starts]
        median, p90 = (percentile(waits, n) for n in (50, 90))
        killed = len(starts) - len(self.journal.events("end"))
        print(f"{self.name}: {len(self.sent_at)} jobs, {len(starts)} started, {killed} killed")
        print(f"  waited: median {median:.0f} s, p90 {p90:.0f} s; {self.pod_seconds} pod-seconds")


async def create(bench: Bench, ours: Contender, theirs: Contender) -> None:
    policy = {"queues": [ours.name], "jobsPerWorker": CONCURRENCY, "max": MOST_WORKERS}
    spec = {"autoscale": policy, "registryRef": {"name": "celery"}, "template": ours.template()}
    await bench.create_pool(NAMESPACE, ours.name, 0, **spec)
    selector = {"matchLabels": {"app": theirs.name}}
    spec = {"replicas": 0, "selector": selector, "template": theirs.template()}
    await bench.kube.create(
        DEPLOYMENT, NAMESPACE, {"metadata": {"name": theirs.name}, "spec": spec}
    )


async def measure(load: Path, folder: Path) -> None:
    with load.open(encoding="utf-8-sig") as rows:
        jobs = sorted(
            (float(row["arrival"]), float(row["seconds"])) for row in csv.DictReader(rows)
        )
    async with running_bench() as bench, observe(bench.kube, POD, NAMESPACE) as pods:
        bench.start(POOLKEEPER)
        await create_registries(bench, broker := Broker.valkey(bench.sandbox))
        ours, theirs = both = [Contender(name, broker, folder) for name in ("poolkeeper", "keda")]
        await create(bench, ours, theirs)
        keda, server = KedaModel(CONCURRENCY, MOST_WORKERS), broker.redis()
        started, second = time.monotonic(), 0
        while sum(contender.count_pods(pods) for contender in both) or jobs:
            while jobs and jobs[0][0] <= second:
                _, seconds = jobs.pop(0)
                ours.send(seconds), theirs.send(seconds)
            if keda.replicas != keda.tick(second, server.llen(theirs.name)):
                patch = {"spec": {"replicas": keda.replicas}}
                await bench.kube.patch(DEPLOYMENT, NAMESPACE, theirs.name, patch)
            second += 1
            await asyncio.sleep(started + second - time.monotonic())
    for contender in both:
        contender.report()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", type=Path, default=Path(__file__).with_suffix(".csv"))
    with tempfile.TemporaryDirectory() as scratch:
        command.run(measure(parser.parse_args().load, Path(scratch)))
