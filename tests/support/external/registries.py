"""Redis and HTTP registries as their schedulers see them. The operator uses `proxy`."""

import json
import runpy
from contextlib import AsyncExitStack
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web
from redis.asyncio import Redis

from support.external.openapi import conformance
from support.proxy.tcp import HTTP_FAULTS, REDIS_FAULTS, TcpProxy

EXAMPLES = Path(__file__).parents[3] / "examples"
Scheduler = runpy.run_path(str(EXAMPLES / "http/server.py"))["Scheduler"]


class ClaimRefused(Exception):
    pass


class ExternalRedis:
    """Uses only what docs/guides/redis.md gives a scheduler."""

    faults = REDIS_FAULTS

    def __init__(self, url, password):
        self.url, self.secret = url, {"password": password}

    async def __aenter__(self):
        exit_stack = self._exit_stack = AsyncExitStack()
        password = self.secret["password"]
        # With a timeout, a task may miss its cancellation on Python 3.11.
        client = Redis.from_url(
            self.url, password=password, decode_responses=True, protocol=2, socket_timeout=None
        )
        self.redis = await exit_stack.enter_async_context(client)
        self.script = client.register_script((EXAMPLES / "redis/workers.lua").read_text())
        self.proxy = await exit_stack.enter_async_context(TcpProxy(urlsplit(self.url).port))
        self.spec = {"redis": {"url": f"redis://127.0.0.1:{self.proxy.port}/0"}}
        return self

    async def __aexit__(self, *_):
        await self._exit_stack.aclose()

    def key(self, ref):
        return f"poolkeeper:{{{ref.installation}/{ref.namespace}}}:pool:{ref.name}"

    async def workers(self, ref):
        stored = map(json.loads, await self.redis.hvals(self.key(ref)))
        return {worker["id"]: worker | {"claims": list(worker["claims"])} for worker in stored}

    async def claim(self, ref, worker, job):
        outcome, *_ = await self.script([self.key(ref)], ["claim", worker, job])
        if outcome != "OK":
            raise ClaimRefused(outcome)

    async def release(self, ref, worker, job):
        await self.script([self.key(ref)], ["release", worker, job])

    async def lost(self, ref):
        entries = await self.redis.xrange(f"{self.key(ref)}:lost")
        return [(entry["worker"], entry["claim"]) for _, entry in entries]

    async def leftovers(self, ref):
        """The pool's keys, except the stream of lost claims, which belongs to the scheduler."""
        keys = await self.redis.keys(f"*{{{ref.installation}/{ref.namespace}}}*")
        return [key for key in keys if not key.endswith(":lost")]


class ExternalHttp:
    """The example server, with all its traffic checked against the OpenAPI description."""

    faults = HTTP_FAULTS

    def __init__(self, tls=None):
        self.secret = {"token": "canary-token"}
        self.scheduler = Scheduler(self.secret["token"])
        self._tls, self._violations = tls, []

    async def __aenter__(self):
        exit_stack = self._exit_stack = AsyncExitStack()
        app = self.scheduler.application()
        app.middlewares.append(conformance(self._violations))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        exit_stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.proxy = await exit_stack.enter_async_context(TcpProxy(runner.addresses[0][1]))
        scheme = "https" if self._tls else "http"
        self.spec = {"http": {"url": f"{scheme}://127.0.0.1:{self.proxy.port}/workers"}}
        return self

    async def __aexit__(self, *_):
        await self._exit_stack.aclose()
        assert self._violations == []

    async def workers(self, ref):
        found = self._of(ref).items()
        return {name: worker.fields | {"claims": list(worker.claims)} for name, worker in found}

    async def claim(self, ref, worker, job):
        found = self._of(ref).get(worker)
        if not (found and found.claim(job)):
            raise ClaimRefused

    async def release(self, ref, worker, job):
        if found := self._of(ref).get(worker):
            found.release(job)

    async def lost(self, ref):
        return [(entry["worker"], entry["job"]) for entry in self.scheduler.lost]

    async def leftovers(self, ref):
        return list(self.scheduler.workers)

    def _of(self, ref):
        scope = (ref.installation, ref.namespace, ref.name)
        return {key[3]: w for key, w in self.scheduler.workers.items() if key[:3] == scope}
