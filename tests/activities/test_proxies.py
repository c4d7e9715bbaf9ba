"""Which proxy the environment names for a server."""

import pytest
from kubernetes.aio.client.configuration import Configuration

from poolkeeper.activities.clusters.client import open_transport
from support.proxy.connect import use_proxies

PROXY = "http://127.0.0.1:3128"


async def proxy_of(server):
    """This opens no connection."""
    async with open_transport(Configuration(host=server)) as transport:
        return transport.rest_client.proxy


@pytest.mark.parametrize(
    ("env", "proxy"),
    [
        ({}, None),
        ({"HTTP_PROXY": PROXY}, None),
        ({"HTTPS_PROXY": PROXY}, PROXY),
        ({"https_proxy": PROXY.removeprefix("http://")}, PROXY),
    ],
)
async def test_the_proxy_is_chosen_by_scheme(monkeypatch, env, proxy):
    use_proxies(monkeypatch, **env)
    assert await proxy_of("https://api.example:6443") == proxy


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_direct"),
    [
        ("192.0.2.1", "other, 192.0.2.0/24", True),
        ("192.0.2.1", "192.0.2.9/24", True),
        ("192.0.2.1", "192.0.2.128/25,2001:db8::/32,192.0.2.0/99,2.1", False),
        ("192.0.2.1", "192.0.2.1", True),
        ("192.0.2.1", "192.0.2.1:443", True),
        ("192.0.2.1:6443", "192.0.2.1:443", False),
        ("[2001:db8::1]", "2001:DB8::/32", True),
        ("[2001:db8::1]", "2001:db8:0::1", True),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
        ("api.example", "192.0.2.0/24,ample,,.", False),
        ("api.example", "other,.example", True),
        ("API.example", "Example", True),
        ("api.example", "*.example", True),
        ("api.example:6443", "api.example:6443", True),
        ("api.example", "other,*", True),
    ],
)
async def test_no_proxy_takes_names_addresses_and_ranges(monkeypatch, server, no_proxy, is_direct):
    use_proxies(monkeypatch, HTTPS_PROXY=PROXY, NO_PROXY=no_proxy)
    assert await proxy_of(f"https://{server}") == (None if is_direct else PROXY)
