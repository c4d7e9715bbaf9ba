"""The loop behind every periodic task, and a wait that an event can cut short."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from poolkeeper.plan.backoff import Backoff

log = logging.getLogger(__name__)

_AFTER_EXCEPTION = Backoff(first=1, longest=30)


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def poll(
    name: str,
    call: Callable[[], Awaitable[float | None]],
    *,
    interval: float | None = None,
    nudge: asyncio.Event | None = None,
    wait_first: bool = False,
) -> NoReturn:
    """Repeat `call` after the seconds that it returns, else after `interval`, or sooner if `nudge`
    is set. An exception is logged and retried with back-off, so that it cannot end the operator."""
    nudge, failures = nudge or asyncio.Event(), 0
    if wait_first:
        await wait_for_event(nudge, interval)
    while True:
        nudge.clear()
        try:
            delay, failures = await call(), 0
        except Exception:
            log.exception("%s failed unexpectedly", name)
            delay, failures = max(_AFTER_EXCEPTION.delay(failures), interval or 0), failures + 1
        await wait_for_event(nudge, interval if delay is None else delay)
