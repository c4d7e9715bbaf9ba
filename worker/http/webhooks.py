"""The HTTP server that passes each webhook to its worker system's driver."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from aiohttp import web

from poolkeeper.activities.errors import CallError
from poolkeeper.activities.registries.drivers import WebhookTarget, driver_of
from poolkeeper.api.systems import SYSTEMS
from poolkeeper.worker.http.server import listening

log = logging.getLogger(__name__)

LARGEST_BODY = 1 << 20
# A sender may wait only ten seconds for the reply.
DEADLINE_SECONDS = 9.0
_ROUTE = "/webhooks/{type}/{namespace:[a-z0-9][-a-z0-9]{0,62}}/{name:[a-z0-9][-a-z0-9.]{0,252}}"

FindTarget = Callable[[str, str], Awaitable[WebhookTarget | None]]


def serve_webhooks(address: tuple[str, int], find: FindTarget) -> AbstractAsyncContextManager[None]:
    """`find` looks up a WorkerRegistry by its namespace and name."""

    async def receive(request: web.Request) -> web.Response:
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                status, text = await _receive(request, find)
        except (CallError, TimeoutError) as error:
            log.warning("Cannot take a webhook at %s: %s", request.path, str(error) or "timed out")
            status, text = 503, "not stored"
        except ConnectionError:
            status, text = 400, "the body is cut short"
        return web.Response(status=status, text=f"{text}\n")

    app = web.Application(client_max_size=LARGEST_BODY)
    app.add_routes([web.post(_ROUTE, receive)])
    return listening("Receiving webhooks", app, address, auto_decompress=False)


async def _receive(request: web.Request, find: FindTarget) -> tuple[int, str]:
    system = SYSTEMS.get(request.match_info["type"])
    if system is None or (receiver := driver_of(system).receive_webhook) is None:
        return 404, "no worker system of that type takes webhooks"
    body = await request.read()
    target = await find(request.match_info["namespace"], request.match_info["name"])
    return await receiver(
        request.headers, body, target if target and target.spec.system is system else None
    )
