"""One fetch for many callers."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from poolkeeper.activities.errors import CONFLICT, ExternalError

T = TypeVar("T")


class Shared(Generic[T]):
    """Callers join the fetch that is under way, or reuse one that has lately succeeded."""

    def __init__(self, fetch: Callable[[], Awaitable[T]], keep_seconds: float) -> None:
        self._fetch = fetch
        self._keep_seconds = keep_seconds
        self._task: asyncio.Task[T | ExternalError] | None = None
        self._good_until = 0.0

    async def get(self) -> T:
        if self._task is None or (self._task.done() and time.monotonic() >= self._good_until):
            self._good_until = 0.0
            self._task = asyncio.create_task(self._run())
        task = self._task
        # Unlike awaiting it, this passes no cancellation either way.
        await asyncio.wait([task])
        if task.cancelled():
            raise closed()
        if isinstance(result := task.result(), ExternalError):
            raise ExternalError(result.reason, str(result))
        return result

    def expire(self) -> None:
        self._good_until = 0.0

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> T | ExternalError:
        try:
            result = await self._fetch()
        except ExternalError as error:
            return error
        self._good_until = time.monotonic() + self._keep_seconds
        return result


def closed() -> ExternalError:
    return ExternalError(CONFLICT, "the registry's settings have changed")
