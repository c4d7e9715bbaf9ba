"""Watches the objects that a command shows, so that it can show them again when they change."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api.kinds import Json, Kind
from poolkeeper.worker.watches.watch import Watch

_SHORTEST_GAP = 0.25


class _ChangeEvent(asyncio.Event):
    """A watch sink that stores nothing, and is set by any event."""

    async def replace(self, pages: AsyncIterator[Json]) -> None:
        async for _ in pages:
            self.set()

    def put(self, _: object = None, /) -> None:
        self.set()

    remove = connected = disconnected = put


async def changes(
    client: KubeClient, namespace: str | None, watched: Sequence[tuple[Kind, str]]
) -> AsyncGenerator[None]:
    """Yields at once, and then whenever an object of a kind and label selector has changed."""
    changed = _ChangeEvent()
    watches = [Watch(client, kind, namespace, changed, labels) for kind, labels in watched]
    tasks = [asyncio.create_task(watch.run()) for watch in watches]
    try:
        while True:
            changed.clear()
            yield
            await asyncio.sleep(_SHORTEST_GAP)
            await changed.wait()
    finally:
        for task in tasks:
            task.cancel()
