"""Loopback relays before the API servers and registries. Each asks its trial about every call."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from faults.calls import REGISTRY, redis_call

# What a fault can answer, besides an HTTP status, or None to let the call through.
RESET, HANG = "reset", "hang"

_EXPIRED = {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}
_KEPT_HEADERS = ("authorization", "content-type", "accept", "etag", "if-none-match", "x-github")


@dataclass(eq=False)
class Stream:
    """An open watch."""

    plural: str
    transport: object
    response: object
    flowing: asyncio.Event = field(default_factory=asyncio.Event)

    async def expire(self):
        with suppress(ConnectionError):
            await self.response.write(json.dumps(_EXPIRED).encode() + b"\n")


class HttpRelay:
    def __init__(self, trial, channel, session, upstream, describe, tls=None):
        self._trial, self.channel, self._describe = trial, channel, describe
        self._session, self._upstream, self._tls = session, upstream, tls
        self.replica = None
        self.streams = set()

    async def __aenter__(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def cut(self, plural=None):
        for stream in list(self.streams):
            if plural in (None, stream.plural):
                stream.transport.abort()

    async def _handle(self, request):
        body = await request.read()
        call = self._describe(self.channel, request, body)
        headers = _kept(request.headers)

        def send():
            url = self._upstream + request.raw_path
            return self._session.request(request.method, url, data=body, headers=headers)

        async def deliver():
            async with send() as reply:
                call.status, content = reply.status, await reply.read()
            if call.label and self.channel == REGISTRY:
                await asyncio.shield(self._trial.scheduler.count_records())
            if call.label:
                self._trial.wake()
            return web.Response(status=reply.status, body=content, headers=_kept(reply.headers))

        call.replica, call.deliver = self.replica, deliver
        answer = await self._trial.hear(call)
        if answer is HANG:
            await asyncio.Event().wait()
        if isinstance(answer, int):
            return web.json_response({"message": "injected fault"}, status=answer)
        if answer is None:
            with suppress(aiohttp.ClientError, ConnectionError):
                return await (
                    self._watch(request, call, send) if call.verb == "watch" else deliver()
                )
        if request.transport:
            request.transport.abort()
        return web.Response(status=502)

    async def _watch(self, request, call, send):
        async with send() as reply:
            if not reply.ok:
                return web.Response(status=reply.status, body=await reply.read())
            stream = Stream(call.plural, request.transport, web.StreamResponse())
            await stream.response.prepare(request)
            stream.flowing.set()
            self.streams.add(stream)
            self._trial.wake()
            try:
                async for line in reply.content:
                    await stream.flowing.wait()
                    await stream.response.write(line)
                await stream.flowing.wait()
            finally:
                self.streams.remove(stream)
            return stream.response


class RedisRelay:
    def __init__(self, trial, side):
        self._trial, self._side = trial, side
        self._relays = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays)

    async def _relay(self, client, to_client):
        self._relays.add(asyncio.current_task())
        with suppress(OSError, asyncio.CancelledError):
            server, to_server = await asyncio.open_connection("127.0.0.1", self._side.wire.port)
            replies = asyncio.create_task(self._copy(server, to_client))
            try:
                await self._forward(client, to_client, to_server)
            finally:
                replies.cancel()
                to_server.close()
        to_client.close()

    async def _forward(self, client, to_client, to_server):
        while request := await client.read(2**16):
            call = redis_call(request)
            call.deliver = lambda call=call: self._deliver(call)
            answer = await self._trial.hear(call)
            if answer is RESET:
                return
            if answer is None:
                call.status = 200
                to_server.write(request)
            elif answer is not HANG:
                to_client.write(b"-ERR injected fault\r\n")

    async def _deliver(self, call):
        await self._side.script(call.body[:1], call.body[1:])
        call.status = 200
        await self._trial.scheduler.count_records()
        self._trial.wake()

    async def _copy(self, server, to_client):
        with suppress(OSError):
            while data := await server.read(2**16):
                if b"$2\r\nOK\r\n" in data:  # The script's word for a write that was made.
                    await asyncio.shield(self._trial.scheduler.count_records())
                    self._trial.wake()
                to_client.write(data)
        to_client.close()


def _kept(headers):
    return {k: v for k, v in headers.items() if k.lower().startswith(_KEPT_HEADERS)}
