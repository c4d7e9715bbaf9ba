"""Chooses a proxy by HTTPS_PROXY, HTTP_PROXY and NO_PROXY.

The standard library ignores address ranges in NO_PROXY, and aiohttp's lookup reads .netrc too.
"""

import re
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies

_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>.+)\]|(?P<host>[^:]+))(?::(?P<port>[0-9]+))?")


def proxy_for(server: str) -> str | None:
    """Return the URL of the proxy for a server's URL. It may have a password."""
    url, proxies = urlsplit(server), getproxies()
    if not (proxy := proxies.get(url.scheme)):
        return None
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    entries = proxies.get("no", "").lower().replace(",", " ").split()
    if any(_matches(entry, host, port) for entry in entries):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _matches(entry: str, host: str, port: int) -> bool:
    if parts := _HOST_AND_PORT.fullmatch(entry):
        if parts["port"] and int(parts["port"]) != port:
            return False
        entry = parts["ipv6"] or parts["host"]
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    is_name = not host.replace(".", "").isdigit()
    return is_name and f".{host}".endswith(f".{entry.lstrip('*.')}")
