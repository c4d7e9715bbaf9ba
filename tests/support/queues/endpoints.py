"""A busy probe and a stop endpoint, served on the addresses of pods that run no process."""

import asyncio
from contextlib import ExitStack

from aiohttp import web

from poolkeeper.sandbox.loopback import reserve_port


class Endpoints:
    def __init__(self):
        self.calls, self.replies, self.stop_status = [], {}, 200
        """`replies` has text, a function that makes a response, or None to hang, by address."""
        self._listening, self._stack = set(), ExitStack()

    async def __aenter__(self):
        self.port = reserve_port(self._stack)
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        self._stack.close()

    async def listen(self, *addresses):
        for address in set(addresses) - self._listening:
            self._listening.add(address)
            await web.TCPSite(self._runner, address, self.port).start()

    def posts(self):
        return [address for method, address in self.calls if method == "POST"]

    async def _handle(self, request):
        address = request.transport.get_extra_info("sockname")[0]
        self.calls.append((request.method, address))
        if request.method == "POST":
            return web.Response(status=self.stop_status)
        if (reply := self.replies.get(address, "0")) is None:
            await asyncio.Event().wait()
        return reply() if callable(reply) else web.Response(text=reply)
