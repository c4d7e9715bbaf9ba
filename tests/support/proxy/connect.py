"""A proxy such as HTTPS_PROXY names. It opens tunnels to this machine's loopback address only."""

import asyncio
import os
import re
from base64 import b64encode
from contextlib import suppress

from support.proxy.core import HOST, Call
from support.proxy.tcp import TcpProxy, http_reply

_LOGIN = b64encode(b"me:canary/password")


def use_proxies(monkeypatch, **variables):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


class ConnectProxy(TcpProxy):
    def __init__(self):
        super().__init__(None)
        self.tunnels = []
        """The port of each tunnel through which the client has sent something."""

    @property
    def url(self):
        return f"http://me:canary%2Fpassword@{self.address}"

    @property
    def url_with_wrong_password(self):
        return f"http://me:canary@{self.address}"

    async def _handle(self, client, to_client):
        self._connections.add(asyncio.current_task())
        with suppress(OSError, EOFError, asyncio.CancelledError):
            head = await client.readuntil(b"\r\n\r\n")
            self.calls.append(Call(data=head))
            if _LOGIN not in head:
                to_client.write(http_reply(407))
            elif target := re.match(rf"CONNECT {re.escape(HOST)}:(\d+) ".encode(), head):
                await self._tunnel(client, to_client, int(target[1]))
        to_client.close()
        self._connections.discard(asyncio.current_task())

    async def _tunnel(self, client, to_client, port):
        server, to_server = await asyncio.open_connection(HOST, port)
        to_client.write(b"HTTP/1.1 200 OK\r\n\r\n")
        replies = asyncio.create_task(self._copy_replies(server, to_client, [Call()]))
        try:
            to_server.write(await client.readexactly(1))
            self.tunnels.append(port)
            await self._copy_calls(client, to_client, to_server, [])
        finally:
            replies.cancel()
            to_server.close()
