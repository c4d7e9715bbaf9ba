"""The handler for raw TCP, as used before Redis and for malformed HTTP replies.

Each read from the client counts as one call. A fault may answer with any bytes.
"""

import asyncio
from contextlib import suppress

from support.proxy.core import HANG, HOST, RESET, Call, Proxy

CANARY = "canary-from-the-server"


def http_reply(status, body=CANARY, **headers):
    body = body.encode()
    headers |= {"Content-Length": len(body), "Connection": "close"}
    lines = [f"HTTP/1.1 {status} {CANARY}", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
    return "\r\n".join(lines).encode() + body


HTTP_FAULTS = {
    "down": (RESET, "RegistryUnreachable"),
    "slow": (HANG, "RegistryUnreachable"),
    "401": (http_reply(401), "CredentialsRefused"),
    "500": (http_reply(500), "RegistryFailing"),
    "nonsense": (http_reply(200, f'{{"{CANARY}": []}}'), "RegistryFailing"),
}
"""By name: the answer, and the reason that the operator should report for that answer."""

REDIS_FAULTS = {
    "down": (RESET, "RegistryUnreachable"),
    "slow": (HANG, "RegistryUnreachable"),
    "401": (f"-WRONGPASS {CANARY}\r\n".encode(), "CredentialsRefused"),
    "500": (f"-ERR {CANARY}\r\n".encode(), "RegistryFailing"),
    "nonsense": (http_reply(200), "RegistryFailing"),
}


class TcpProxy(Proxy):
    def __init__(self, upstream_port):
        super().__init__()
        self._upstream_port, self._connections = upstream_port, set()

    @property
    def sent(self):
        return [call.data for call in self.calls]

    def point_at(self, port):
        """As a Service does: the connections that are open stay where they are."""
        self._upstream_port = port

    def fail(self, answer, *, containing=b"", times=None):
        return self.faults.add(answer, lambda call: containing in call.data, times)

    async def _listen(self):
        server = await asyncio.start_server(self._handle, HOST, 0)
        self._stack.push_async_callback(self._close, server)
        return server.sockets[0].getsockname()[1]

    async def _close(self, server):
        server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections)

    async def _handle(self, client, to_client):
        self._connections.add(asyncio.current_task())
        with suppress(OSError, asyncio.CancelledError):
            server, to_server = await asyncio.open_connection(HOST, self._upstream_port)
            forwarded = [Call()]
            replies = asyncio.create_task(self._copy_replies(server, to_client, forwarded))
            try:
                await self._copy_calls(client, to_client, to_server, forwarded)
            finally:
                replies.cancel()
                to_server.close()
        to_client.close()
        self._connections.discard(asyncio.current_task())

    async def _copy_calls(self, client, to_client, to_server, forwarded):
        while data := await client.read(2**16):
            answer = await self._answer(call := Call(data=data))
            if answer is None:
                forwarded.append(call)
                to_server.write(data)
                continue
            if answer is RESET:
                return
            if answer is not HANG:
                to_client.write(answer)
                to_client.write_eof()
            await client.read()

    async def _copy_replies(self, server, to_client, forwarded):
        with suppress(OSError, RuntimeError):
            while data := await server.read(2**16):
                await self._replied(forwarded[-1], 200, data)
                to_client.write(data)
        to_client.close()
