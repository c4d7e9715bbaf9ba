"""The endpoints that Kubernetes probes and Prometheus scrapes."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from aiohttp import web

from poolkeeper.worker.http.server import listening

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def serve_health(
    address: tuple[str, int],
    unsynced_kinds: Callable[[], list[str]],
    scrape: Callable[[], Awaitable[bytes]],
) -> AbstractAsyncContextManager[None]:
    async def healthz(_: web.Request) -> web.Response:
        # Liveness ignores dependencies, because a restart would not fix them.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if kinds := unsynced_kinds():
            return web.Response(status=503, text=f"not watching {', '.join(kinds)}\n")
        return web.Response(text="ok\n")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await scrape(), headers={"Content-Type": _PROMETHEUS_TEXT})

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    )
    return listening("Serving /metrics, /healthz and /readyz", app, address)
