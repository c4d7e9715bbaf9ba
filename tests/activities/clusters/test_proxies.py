"""The API server is reached through the proxy that the environment names."""

import os

import pytest
from kubernetes.aio.client.configuration import Configuration

from poolkeeper.activities.clusters.client import open_transport

PROXY = "http://proxy.invalid:3128"


@pytest.mark.parametrize(
    ("env", "proxy"),
    [
        ({}, None),
        ({"HTTP_PROXY": PROXY}, None),
        ({"HTTPS_PROXY": PROXY}, PROXY),
        ({"HTTPS_PROXY": PROXY, "NO_PROXY": "other,.example"}, None),
    ],
)
async def test_the_proxy_is_chosen_by_scheme_and_host(monkeypatch, env, proxy):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    async with open_transport(Configuration(host="https://api.example:6443")) as transport:
        assert transport.rest_client.proxy == proxy
