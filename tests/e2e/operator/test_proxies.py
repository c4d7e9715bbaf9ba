"""The API server and Temporal are reached through the proxy that the environment names."""

import pytest

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.temporal.connection import ReadBudget, TemporalConnection
from poolkeeper.api.connection import Connection
from poolkeeper.api.kinds import NAMESPACE
from poolkeeper.worker.settings import StartupError
from poolkeeper.worker.startup import connect_temporal
from support.proxy.connect import ConnectProxy, use_proxies


@pytest.fixture
async def proxy():
    async with ConnectProxy() as proxy:
        yield proxy


@pytest.fixture(params=["operator", "registry"])
def connect(request, monkeypatch):
    async def connect(address):
        if request.param == "operator":
            monkeypatch.setenv("TEMPORAL_ADDRESS", address)
            return await connect_temporal()
        wanted = Connection(address=address, namespace="default", deployment_name="crew")
        return await TemporalConnection(wanted, {}, ReadBudget()).client()

    return connect


async def test_the_api_server_is_proxied_unless_its_range_is_exempt(stack, proxy, monkeypatch):
    async def call(**variables):
        use_proxies(monkeypatch, **variables)
        async with await KubeClient.connect(stack.clusters[0].kubeconfig) as client:
            assert await client.get(NAMESPACE, None, "default")

    await call(HTTPS_PROXY=proxy.url, NO_PROXY="127.0.0.0/8")
    assert not proxy.calls
    await call(HTTPS_PROXY=proxy.url)
    assert len(proxy.tunnels) == 1
    with pytest.raises(KubeError, match="the proxy answered 407") as caught:
        await call(HTTPS_PROXY=proxy.url_with_wrong_password)
    assert "canary" not in str(caught.value)


async def test_temporal_is_proxied_unless_its_range_is_exempt(stack, proxy, connect, monkeypatch):
    use_proxies(monkeypatch, HTTPS_PROXY=proxy.url, NO_PROXY="127.0.0.0/8")
    await connect(stack.temporal_address)
    assert not proxy.calls

    use_proxies(monkeypatch, HTTPS_PROXY=proxy.url)
    await (await connect(stack.temporal_address)).count_workflows()
    assert [f"127.0.0.1:{port}" for port in proxy.tunnels] == [stack.temporal_address]


async def test_temporal_is_reached_directly_if_the_proxy_opens_no_tunnel(
    stack, proxy, connect, dead_port, monkeypatch, caplog
):
    for url, problem in [
        (proxy.url_with_wrong_password, "answered 407"),
        (f"http://me:canary@127.0.0.1:{dead_port}", "does not answer"),
        (proxy.url.replace("http:", "https:"), "is not http://HOST:PORT"),
    ]:
        use_proxies(monkeypatch, HTTPS_PROXY=url)
        await connect(stack.temporal_address)
        assert f"HTTPS_PROXY {problem}" in caplog.text
        with pytest.raises((StartupError, ExternalError), match=problem) as caught:
            await connect(f"127.0.0.1:{dead_port}")
        assert "canary" not in caplog.text + str(caught.value)
