"""Serving an aiohttp application on a configured address."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from poolkeeper.worker.settings import StartupError

log = logging.getLogger(__name__)


@asynccontextmanager
async def listening(
    purpose: str, app: web.Application, address: tuple[str, int], **options: Any
) -> AsyncIterator[None]:
    """Serve `app`, and log `purpose` with the bound address. `options` are for aiohttp's runner."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, **options)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            host, port = address
            raise StartupError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        log.info("%s on %s:%s", purpose, *runner.addresses[0][:2])
        yield
    finally:
        await runner.cleanup()
