import asyncio
import hashlib
import hmac
import inspect
import json
import secrets
import uuid
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from poolkeeper.activities.registries.drivers import Access
from poolkeeper.api.registry import RegistrySpec
from support.github import description
from support.github.access import App, Limits
from support.github.actions import Actions
from support.github.routes import NOT_FOUND, ROUTES
from support.proxy.core import Faults

_ROOT = "/api/v3"


@dataclass
class Call:
    name: str
    """The name of the call's handler in routes.py."""
    operation: str
    params: dict
    query: dict
    body: object
    status: int = 0

    @property
    def repository(self):
        return f"{self.params['owner']}/{self.params['repo']}" if "repo" in self.params else None


class FakeGitHub(Actions):
    """An Enterprise Server on loopback, for one scope: `acme`, `acme/app` or `enterprises/acme`.

    Exiting the context fails the test if a request or a reply violated GitHub's description.
    A fault is `on` the handlers named in routes.py, or else on all, until it is lifted.
    """

    def __init__(self, scope="acme", *, auto_connect=False, page_size=100, tls=None):
        in_repository = "/" in scope and not scope.startswith("enterprises/")
        super().__init__(scope if in_repository else "acme/app")
        self.scope = scope
        self.auto_connect = auto_connect
        """Whether a runner comes online as soon as it is registered."""
        self.page_size = page_size
        self.token = f"ghp_{secrets.token_hex(18)}"
        self.webhook_secret = secrets.token_hex(16)
        self.app = App()
        self.limits = Limits()
        self.hidden = set()
        """Repositories that the credentials cannot see."""
        self.calls = []
        self.violations = []
        self._tls = tls
        self._faults = Faults()
        self._port = 0

    async def __aenter__(self):
        await asyncio.to_thread(description.load)  # The first call downloads it.
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()
        assert not self.violations, self.violations

    async def start(self):
        app = web.Application()
        for operation in ROUTES:
            method, path = operation.split()
            app.router.add_route(method, _ROOT + path, self._handle)
        app.router.add_route("*", "/{rest:.*}", self._unknown)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, ssl_context=self._tls).start()
        self._port = self._runner.addresses[0][1]
        self.origin = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._port}"

    async def stop(self):
        if self._runner.server:
            await self._runner.cleanup()

    @property
    def secret(self):
        """A Secret's stringData, for both the API and webhooks."""
        return {"github_token": self.token, "github_webhook_secret_token": self.webhook_secret}

    def spec(self, secret_name="github", **more):
        """The spec of a WorkerRegistry."""
        url = f"{self.origin}/{self.scope}"
        return {"github": {"url": url, "secretRef": {"name": secret_name}, **more}}

    def access(self, secret=None, *, installation="test", namespace="ci", name="github", **more):
        data = {key: text.encode() for key, text in (secret or self.secret).items()}
        spec = RegistrySpec.model_validate(self.spec(**more))
        return Access(installation, namespace, name, spec, data)

    def called(self, names):
        return [call for call in self.calls if call.name in names.split()]

    def intercept(self, act, *, on="", times=None):
        """Run `act(call)` first. If `act` returns a response, the client gets that response."""

        async def answer(call):
            outcome = act(call)
            return await outcome if inspect.isawaitable(outcome) else outcome

        return self._faults.add(answer, lambda call: not on or call.name in on.split(), times)

    def fail(self, status=500, **which):
        body = {"message": "a reply that must not be quoted"}
        return self.intercept(lambda _: web.json_response(body, status=status), **which)

    def reply_garbage(self, text="<html>a reply that must not be quoted</html>", **which):
        return self.intercept(lambda _: web.Response(text=text), **which)

    def stall(self, seconds=3600, **which):
        return self.intercept(lambda _: asyncio.sleep(seconds), **which)

    def lose_reply(self, *, on="register", times=1):
        """Handle the request, and close the connection without a reply."""
        return self.intercept(lambda _: _LOST, on=on, times=times)

    def event(self, job):
        """The webhook for a job as it is now, to be delivered now, later, twice or never."""
        values = {
            "action": job.status,
            "workflow_job": job.to_json(),
            "repository": {"full_name": job.repository},
        }
        if self.scope.startswith("enterprises/"):
            values["enterprise"] = {"slug": self.scope.partition("/")[2]}
        return description.webhook(f"workflow-job-{job.status.replace('_', '-')}", values)

    async def deliver(self, url, event, *, kind="workflow_job", secret=None):
        """Send an event, or raw bytes, signed. Returns the status."""
        body = event if isinstance(event, bytes) else json.dumps(event).encode()
        signature = hmac.new((secret or self.webhook_secret).encode(), body, "sha256").hexdigest()
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Event": kind,
            "X-GitHub-Delivery": str(uuid.uuid4()),
            "X-Hub-Signature-256": f"sha256={signature}",
        }
        async with aiohttp.request("POST", url, data=body, headers=headers) as response:
            return response.status

    async def _unknown(self, request):
        self.violations.append(f"no such route: {request.method} {request.path}")
        return web.json_response(NOT_FOUND[1], status=404)

    async def _handle(self, request):
        path = request.match_info.route.resource.canonical.removeprefix(_ROOT)
        operation = f"{request.method} {path}"
        body = await request.json() if request.can_read_body else None
        params, query = dict(request.match_info), dict(request.query)
        call = Call(ROUTES[operation].__name__, operation, params, query, body)
        self.calls.append(call)
        self._note(call, description.request_errors(operation, params | query, body))

        outcome = await self._faults.answer(call)
        response = outcome if isinstance(outcome, web.Response) else self._answer(request, call)
        call.status = response.status
        if outcome is _LOST:
            request.transport.abort()
        return response

    def _answer(self, request, call):
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if call.name == "issue_token":
            if not self.app.signed(bearer):
                return self._reply(call, 401, {"message": "The JWT could not be decoded"})
            return self._reply(call, *ROUTES[call.operation](self, call))
        if bearer != self.token and not self.app.issued(bearer):
            return self._reply(call, 401, {"message": "Bad credentials"})
        if rejection := self.limits.rejection():
            response = self._reply(call, *rejection)
        else:
            response = self._serve(request, call)
            self.limits.remaining -= response.status != 304
        response.headers.update(self.limits.headers())
        return response

    def _serve(self, request, call):
        status, body, *more = ROUTES[call.operation](self, call) if self._sees(call) else NOT_FOUND
        if status != 200:
            return self._reply(call, status, body)
        headers = {"ETag": f'W/"{hashlib.sha256(json.dumps(body).encode()).hexdigest()}"'}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return self._reply(call, 304, None, headers)
        if any(more):
            following = request.url.update_query(page=int(call.query.get("page", 1)) + 1)
            headers["Link"] = f'<{following}>; rel="next"'
        return self._reply(call, status, body, headers)

    def _sees(self, call):
        if call.repository in self.hidden:
            return False
        if "/actions/runner" not in call.operation:
            return True
        enterprise = f"enterprises/{call.params.get('enterprise')}"
        return self.scope == (call.repository or call.params.get("org") or enterprise)

    def _reply(self, call, status, values, headers=None):
        body = description.reply(call.operation, status, values)
        self._note(call, description.reply_errors(call.operation, status, body))
        if body is None:
            return web.Response(status=status, headers=headers)
        return web.json_response(body, status=status, headers=headers)

    def _note(self, call, errors):
        self.violations += [f"{call.operation}: {error}" for error in errors]


_LOST = object()
