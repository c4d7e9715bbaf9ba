"""Decides whether a connection to Temporal goes through HTTPS_PROXY."""

import asyncio
import logging
import re
from base64 import b64encode
from contextlib import closing
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from temporalio.service import HttpConnectProxyConfig

from poolkeeper.activities.proxies import proxy_for

log = logging.getLogger(__name__)

_TIMEOUT = 3


@dataclass(frozen=True)
class Route:
    proxy: HttpConnectProxyConfig | None = field(default=None, repr=False)
    note: str = ""
    """To be appended to the cause of a failure to connect."""


async def route_to(address: str) -> Route:
    """Use the proxy if it opens a tunnel, and otherwise connect directly.

    HTTPS_PROXY is often set for the internet, beside a Temporal that only the cluster can reach.
    The SDK does not say why a proxy failed, so the tunnel is tried here first.
    """
    try:
        if (url := proxy_for(f"https://{address}")) is None:
            return Route()
        proxy = _parse(url)
        async with asyncio.timeout(_TIMEOUT):
            status = await _try_tunnel(proxy, address)
        if status == 200:
            return Route(proxy, " (through HTTPS_PROXY)")
        problem = f"answered {status}" if status else "did not answer in HTTP"
    except ValueError:
        problem = "is not http://HOST:PORT"
    except OSError:
        problem = "does not answer"
    log.warning(
        "Connecting directly to Temporal at %s, because HTTPS_PROXY %s;"
        " if that is intended, add the host to NO_PROXY",
        address,
        problem,
    )
    return Route(None, f" (directly, because HTTPS_PROXY {problem})")


def _parse(url: str) -> HttpConnectProxyConfig:
    parts = urlsplit(url)
    if parts.scheme != "http" or not (host := parts.hostname):
        raise ValueError
    login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    host = f"[{host}]" if ":" in host else host
    return HttpConnectProxyConfig(f"{host}:{parts.port or 80}", login)


async def _try_tunnel(proxy: HttpConnectProxyConfig, address: str) -> int | None:
    lines = [f"CONNECT {address} HTTP/1.1", f"Host: {address}"]
    if proxy.basic_auth:
        login = b64encode(":".join(proxy.basic_auth).encode()).decode()
        lines.append(f"Proxy-Authorization: Basic {login}")
    host, _, port = proxy.target_host.rpartition(":")
    reader, writer = await asyncio.open_connection(host.strip("[]"), int(port))
    with closing(writer):
        writer.write("\r\n".join([*lines, "", ""]).encode())
        status = re.match(rb"HTTP/1\.[01] ([0-9]{3})", await reader.readline())
    return int(status[1]) if status else None
