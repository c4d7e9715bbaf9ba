"""Watches a namespace from outside the operator, to check that the operator keeps its promises."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import Json, Kind
from poolkeeper.worker.watches.watch import Watch

T = TypeVar("T")


class History:
    """Every state that the objects of one kind have been in. A last state has the key `gone`."""

    def __init__(self) -> None:
        self.states: dict[str, list[Json]] = defaultdict(list)
        """By object name. Each state has the key `seen`, the monotonic time of its arrival."""
        self.current: dict[str, Json] = {}
        """By UID."""
        self._changed = asyncio.Event()
        self._open = False

    async def until(self, check: Callable[[], T | None], timeout: float = 60) -> T:
        """Wait for `check` to return a true value. Raises `TimeoutError`."""
        async with asyncio.timeout(timeout):
            while not (result := check()):
                self._changed.clear()
                await self._changed.wait()
            return result

    async def replace(self, pages: AsyncIterator[Json]) -> None:
        listed = [obj async for page in pages for obj in page["items"]]
        self.current = {}
        for obj in listed:
            self.put(obj)

    def put(self, obj: Json) -> None:
        self.current[obj["metadata"]["uid"]] = obj
        self._record(obj)

    def remove(self, obj: Json) -> None:
        self.current.pop(obj["metadata"]["uid"], None)
        self._record(obj | {"gone": True})

    def connected(self) -> None:
        self._open = True
        self._changed.set()

    def disconnected(self, error: KubeError) -> None:
        self._open = False

    def _record(self, obj: Json) -> None:
        self.states[obj["metadata"]["name"]].append(obj | {"seen": time.monotonic()})
        self._changed.set()


@asynccontextmanager
async def observe(client: KubeClient, kind: Kind, namespace: str) -> AsyncIterator[History]:
    history = History()
    watching = asyncio.create_task(Watch(client, kind, namespace, history).run())
    try:
        await history.until(lambda: history._open)
        yield history
    finally:
        watching.cancel()


def is_ending(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"] or "gone" in pod


def killed_while_busy(pods: History, workers: History) -> set[str]:
    """The names of the pods whose deletion began while their worker had live claims."""
    killed = set()
    for name, states in pods.states.items():
        if ending := next(filter(is_ending, states), None):
            record = workers.states.get(ending["metadata"]["uid"], ())
            before = [state["spec"] for state in record if _version(state) < _version(ending)]
            if before and before[-1]["claims"] and before[-1]["state"] != "Lost":
                killed.add(name)
    return killed


def _version(obj: Json) -> int:
    """In the sandbox all kinds share one etcd, so this orders changes across them."""
    return int(obj["metadata"]["resourceVersion"])
