"""HTTP calls to a pool's own pods, made directly or through an API server's proxy."""

import asyncio
import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ipaddress import ip_address

import aiohttp

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.connecting import describe_failure, read_at_most
from poolkeeper.api.drain import Endpoint
from poolkeeper.api.kinds import POD
from poolkeeper.plan.busy.reports import NO_ANSWER, NOT_LISTENING
from poolkeeper.plan.view import Pod

_TIMEOUT_SECONDS = 3
_LARGEST_REPLY = 4 * 2**20
_HEADERS = {"User-Agent": "poolkeeper", "Accept": "text/plain, */*"}


class PodCalls:
    """Every failure is an `ExternalError`, which quotes nothing that the pod sent."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    async def call(
        self, method: str, namespace: str, pod: Pod, endpoint: Endpoint, proxy: KubeClient | None
    ) -> bytes:
        port = _port(pod, endpoint)
        where = f"port {port}{' through the API server' if proxy else ''}"
        try:
            async with (
                asyncio.timeout(_TIMEOUT_SECONDS),
                self._open(method, namespace, pod, port, endpoint.path, proxy) as response,
            ):
                if not 200 <= response.status < 300:
                    raise _refusal(response.status, where, is_proxied=proxy is not None)
                body = await read_at_most(response, _LARGEST_REPLY) if method == "GET" else b""
        except (aiohttp.ClientError, OSError) as error:
            cause = describe_failure(error)
            is_refused = not proxy and getattr(error, "errno", None) == errno.ECONNREFUSED
            reason = NOT_LISTENING if is_refused else NO_ANSWER
            raise ExternalError(reason, f"no answer from {where}: {cause}") from None
        if body is None:
            raise ExternalError("InvalidReply", f"{where} answered with more than 4 MiB")
        return body

    @asynccontextmanager
    async def _open(
        self, method: str, namespace: str, pod: Pod, port: int, path: str, proxy: KubeClient | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if proxy:
            path = POD.path(namespace, f"{pod.name}:{port}", "proxy") + path
            response = await proxy.open_proxied(method, path, _HEADERS)
        else:
            host = f"[{pod.address}]" if ":" in pod.address else pod.address
            url = f"http://{host}:{port}{path}"
            response = await self._direct().request(method, url, allow_redirects=False)
        async with response:
            yield response

    def _direct(self) -> aiohttp.ClientSession:
        # A worker's server may have one thread, which a connection that is kept open would occupy.
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=_HEADERS,
        )
        return self._session


def _port(pod: Pod, endpoint: Endpoint) -> int:
    """Check that the pod may be called, and return the port's number."""
    if pod.host_network:
        raise ExternalError(
            "NotCalled", "a hostNetwork pod has its node's address, so is not called"
        )
    if not (pod.alive and pod.started_at and pod.address):
        raise ExternalError(NO_ANSWER, "the pod is not running")
    address = ip_address(pod.address)
    if address.is_link_local or address.is_multicast or address.is_unspecified:
        raise ExternalError("NotCalled", "the pod's status has an address that no pod can have")
    if isinstance(endpoint.port, int):
        return endpoint.port
    if (port := dict(pod.named_ports).get(endpoint.port)) is None:
        raise ExternalError("NotCalled", f"the pod has no port named {endpoint.port}")
    return port


def _refusal(status: int, where: str, *, is_proxied: bool) -> ExternalError:
    message = f"{where} answered with status {status}"
    if is_proxied and status == 403:
        return ExternalError("Forbidden", f"{message}; the operator needs the right pods/proxy")
    # With these, the API server says that it cannot reach the pod.
    return ExternalError(
        NO_ANSWER if is_proxied and status in (502, 503) else "InvalidReply", message
    )
