"""Following one collection: list it, watch it from there, and start again when that breaks."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import NoReturn, Protocol

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api.kinds import Json, Kind

log = logging.getLogger(__name__)

FIRST_DELAY = 0.1
LONGEST_DELAY = 5.0


class Sink(Protocol):
    """Where a watch delivers. None of its methods may raise over an object's content."""

    async def replace(self, pages: AsyncIterator[Json]) -> None:
        """Take a whole listing. If it breaks off, what was held before must stay."""

    def put(self, obj: Json) -> None: ...

    def remove(self, obj: Json) -> None: ...

    def connected(self) -> None:
        """The watch is open, so from now on what is held is current."""

    def disconnected(self, error: KubeError) -> None: ...


@dataclass
class Watch:
    client: KubeClient
    kind: Kind
    namespace: str | None
    sink: Sink
    labels: str = ""
    fields: str = ""
    # The server is asked to end each watch sooner than this, so silence means a dead connection.
    idle_seconds: float = 150

    _position: str = ""

    async def run(self) -> NoReturn:
        delay = FIRST_DELAY
        while True:
            started = time.monotonic()
            try:
                await self._follow()
            except KubeError as error:
                # Changes since our position cannot be had: it is too old, or from another etcd.
                if error.status in (410, 504):
                    self._position = ""
                if delay < LONGEST_DELAY:
                    log.warning("Watching %s: %s", self.kind.plural, error)
                self.sink.disconnected(error)
            if time.monotonic() - started > LONGEST_DELAY:
                delay = FIRST_DELAY
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(delay * 2, LONGEST_DELAY)

    async def _follow(self) -> None:
        try:
            if not self._position:
                await self.sink.replace(self._listing())
            await self._stream()
        except (AttributeError, LookupError, TypeError):
            self._position = ""
            raise KubeError(0, f"{self.client.server} does not answer as Kubernetes does") from None
        except KubeError:
            raise
        except Exception as error:
            # Resuming would meet the same event again, so the next attempt lists afresh.
            self._position = ""
            log.exception("Watching %s failed unexpectedly", self.kind.plural)
            raise KubeError(0, f"unexpected {type(error).__name__}") from None

    async def _listing(self) -> AsyncIterator[Json]:
        async for page in self.client.pages(self.kind, self.namespace, self.labels, self.fields):
            yield page
        self._position = page["metadata"]["resourceVersion"]

    async def _stream(self) -> None:
        query: Json = {
            "labelSelector": self.labels,
            "fieldSelector": self.fields,
            "resourceVersion": self._position,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": random.randint(100, 140),
        }
        async with self.client.watch(self.kind, self.namespace, query, self.idle_seconds) as events:
            self.sink.connected()
            async for event in events:
                obj = event["object"]
                match event["type"]:
                    case "ERROR":
                        raise KubeError(obj.get("code", 500), obj.get("message", "watch failed"))
                    case "ADDED" | "MODIFIED":
                        self.sink.put(obj)
                    case "DELETED":
                        self.sink.remove(obj)
                self._position = obj["metadata"]["resourceVersion"]
