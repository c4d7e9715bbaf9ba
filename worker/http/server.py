"""Serving an aiohttp application on a configured address."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from poolkeeper.worker.settings import StartupError


@asynccontextmanager
async def listening(
    app: web.Application, address: tuple[str, int], **options: Any
) -> AsyncIterator[str]:
    """Yield the bound HOST:PORT. `options` are passed to aiohttp's runner."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, **options)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            host, port = address
            raise StartupError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        host, port = runner.addresses[0][:2]
        yield f"{host}:{port}"
    finally:
        await runner.cleanup()
