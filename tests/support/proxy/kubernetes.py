"""The handler for a Kubernetes API server: calls by verb and resource, and open watches."""

import asyncio
import json
import ssl
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web

from support.proxy.core import HANG, RESET, Call
from support.proxy.http import HttpProxy

_EXPIRED = {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}


class KubernetesCall(Call):
    def __init__(self, *fields):
        super().__init__(*fields)
        parts = self.path.strip("/").split("/")
        parts = parts[2:] if parts[0] == "api" else parts[3:]
        if len(parts) > 2 and parts[0] == "namespaces":
            parts = parts[2:]
        self.plural, self.name, self.subresource = [*parts, "", "", ""][:3]
        read = "watch" if "watch" in self.query else "get" if self.name else "list"
        self.verb = {"GET": read, "POST": "create"}.get(self.method, self.method.lower())
        self.is_write = self.method != "GET" and "dryRun" not in self.query
        self.body = json.loads(self.data) if self.data else None


@dataclass(eq=False)
class OpenWatch:
    plural: str
    transport: object
    response: object
    unpaused: asyncio.Event = field(default_factory=asyncio.Event)

    def pause(self):
        """Keep the connection open, and deliver no event."""
        self.unpaused.clear()

    def resume(self):
        self.unpaused.set()

    async def expire(self):
        with suppress(ConnectionError):
            await self.response.write(json.dumps(_EXPIRED).encode() + b"\n")


class KubernetesProxy(HttpProxy):
    def __init__(self, cluster, *, tls=False):
        """With `tls`, the proxy presents the API server's own certificate."""
        server_tls = None
        if tls:
            server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server_tls.load_cert_chain(cluster.ca_file, cluster.ca_file.with_suffix(".key"))
        client_tls = ssl.create_default_context(cafile=cluster.ca_file)
        super().__init__(cluster.server, client_tls=client_tls, server_tls=server_tls)
        self._cluster, self._watches, self._frozen, self._outage = cluster, set(), set(), None

    def kubeconfig(self, path, user=None):
        user = user or {"token": self._cluster.token}
        path.write_text(kubeconfig_for(self.url, self._cluster, user))
        return path

    def writes(self, plural=None):
        return [call for call in self.calls if call.is_write and plural in (None, call.plural)]

    def watches(self, plural=None):
        return {watch for watch in self._watches if plural in (None, watch.plural)}

    def fail(self, verbs, plural, answer=500, *, times=None, when=lambda call: True):
        def matches(call):
            return call.verb in verbs.split() and call.plural == plural and when(call)

        return self.faults.add(answer, matches, times)

    def hold(self, verbs, plural, **options):
        """Delay the matching calls until the fault is lifted."""

        async def wait(_):
            await fault.lifted.wait()

        fault = self.fail(verbs, plural, wait, **options)
        return fault

    def lose_reply(self, verbs, plural, *, times=1, **options):
        async def deliver_and_time_out(call):
            await call.deliver()
            return 504

        return self.fail(verbs, plural, deliver_and_time_out, times=times, **options)

    def cut_watches(self, plural=None):
        for watch in self.watches(plural):
            watch.transport.abort()

    def silence_watches(self, plural=None):
        for watch in self.watches(plural):
            watch.pause()

    def freeze(self, plural, listing):
        """Act as an API server that lags: lists return `listing`, and watches deliver nothing."""
        self.fail("list", plural, json.dumps(listing).encode())
        self.silence_watches(plural)
        self._frozen.add(plural)

    def go_down(self, answer=RESET):
        """Close every watch, and give `answer` to every call until `come_back`."""
        self._begin_outage(answer)
        self.cut_watches()

    def hang(self):
        self._begin_outage(HANG)
        self.silence_watches()

    def come_back(self):
        if self._outage:
            self._outage.lift()

    def _begin_outage(self, answer):
        self.come_back()
        self._outage = self.faults.add(answer)

    def _parse(self, *fields):
        return KubernetesCall(*fields)

    async def _forward(self, request, call):
        if call.verb != "watch":
            return await super()._forward(request, call)
        async with self._send(request, call) as reply:
            if not reply.ok:
                await self._replied(call, reply.status, await reply.read())
                return web.Response(status=reply.status, body=call.reply)
            watch = OpenWatch(call.plural, request.transport, web.StreamResponse())
            await watch.response.prepare(request)
            if call.plural not in self._frozen:
                watch.resume()
            self._watches.add(watch)
            try:
                await self._replied(call, reply.status, b"")
                await _copy_events(reply, watch)
            finally:
                self._watches.remove(watch)
            return watch.response


async def _copy_events(reply, watch):
    """Write whole lines only, so that `expire` cannot split an event."""
    rest = b""
    async for chunk in reply.content.iter_any():
        events, newline, rest = (rest + chunk).rpartition(b"\n")
        if newline:
            await watch.unpaused.wait()
            await watch.response.write(events + newline)
    await watch.unpaused.wait()


def kubeconfig_for(server, cluster, user):
    authority = b64encode(cluster.ca_file.read_bytes()).decode()
    endpoint = {"server": server, "certificate-authority-data": authority}
    return json.dumps(
        {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": endpoint}],
            "users": [{"name": "test", "user": user}],
        }
    )
