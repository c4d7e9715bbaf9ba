"""What the demo's steps use to claim workers, wait for changes and print progress."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api.kinds import API_VERSION, WORKER, Json
from poolkeeper.sandbox.observer import History, killed_while_busy
from poolkeeper.sandbox.stack import Sandbox

T = TypeVar("T")

NAMESPACE = "default"


class BrokenPromise(Exception):
    pass


@dataclass
class Driver:
    sandbox: Sandbox
    client: KubeClient
    console: Console
    pools: History
    pods: History
    workers: History
    config_maps: History
    timeout: float = 60
    jobs: int = 0
    deleted_by_hand: set[str] = field(default_factory=set)

    def heading(self, title: str) -> None:
        self.console.print(Text(f"\n{title}", "bold"))

    def announce(self, action: str) -> None:
        self.console.print(Text.assemble(("  → ", "cyan"), action))

    def confirm(self, observation: str) -> None:
        """Print a ✓, unless the operator has deleted a busy pod at any time so far."""
        if killed := killed_while_busy(self.pods, self.workers) - self.deleted_by_hand:
            raise BrokenPromise(f"deleted in the middle of a job: {', '.join(sorted(killed))}")
        self.console.print(Text.assemble(("  ✓ ", "green"), observation))

    def contrast(self, observation: str) -> None:
        """Print what happens without Poolkeeper."""
        self.console.print(Text.assemble(("  ✗ ", "red"), observation))

    async def expect(self, what: str, history: History, check: Callable[[], T | None]) -> T:
        try:
            return await history.until(check, self.timeout)
        except TimeoutError:
            raise BrokenPromise(f"timed out after {self.timeout:g} s waiting for {what}") from None

    async def active(self, n: int) -> list[Json]:
        def found() -> list[Json] | None:
            active = [w for w in self.workers.current.values() if w["spec"]["state"] == "Active"]
            return sorted(active, key=pod_name) if len(active) == n else None

        return await self.expect(f"{n} Active workers", self.workers, found)

    async def claim(self, worker: Json, seconds: int) -> str:
        """Give a worker a job, as a scheduler would."""
        job = f"job-{self.jobs + 1}:{seconds}"
        patch = [{"op": "add", "path": "/spec/claims/-", "value": job}]
        await self.client.patch(WORKER, NAMESPACE, worker["metadata"]["name"], patch)
        self.jobs += 1
        await self.reaches(worker, f"the claim {job}", lambda state: job in state["spec"]["claims"])
        return job

    async def finishes(self, worker: Json, job: str) -> None:
        """Only the worker's process releases a claim, so a release proves that the job finished."""
        states = self.workers.states[worker["metadata"]["name"]]
        what = f"{job} to finish"
        await self.expect(what, self.workers, lambda: job not in states[-1]["spec"]["claims"])

    async def removed(self, worker: Json) -> None:
        """Wait until both the worker's pod and its record are deleted."""
        name = pod_name(worker)
        states = self.pods.states[name]
        await self.expect(f"{name} to stop", self.pods, lambda: "gone" in states[-1])
        await self.reaches(worker, f"{name} to be deregistered", lambda state: "gone" in state)

    async def reaches(self, worker: Json, what: str, check: Callable[[Json], bool]) -> Json:
        states = self.workers.states[worker["metadata"]["name"]]
        return await self.expect(what, self.workers, lambda: next(filter(check, states), None))

    async def apply(self, manifests: list[Json]) -> None:
        await asyncio.to_thread(self.sandbox.clusters[0].apply, manifests)


def manifest(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def pod_name(worker: Json) -> str:
    return str(worker["spec"]["podName"])
