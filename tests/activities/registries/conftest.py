from contextlib import ExitStack, contextmanager

import pytest

from poolkeeper.sandbox.loopback import reserve_port
from poolkeeper.sandbox.processes.launcher import Launcher
from poolkeeper.sandbox.programs import find_programs
from poolkeeper.sandbox.servers.valkey import valkey_service
from support.backends import connected
from support.external.registries import ExternalHttp, ExternalRedis

PASSWORD = "canary-password"


@pytest.fixture(scope="session")
def run_valkey(tmp_path_factory):
    @contextmanager
    def run(*options):
        with ExitStack() as exit_stack:
            launcher, port = Launcher(), reserve_port(exit_stack)
            exit_stack.callback(launcher.close)
            folder = tmp_path_factory.mktemp("valkey")
            service = valkey_service(folder, find_programs(), port, PASSWORD, launcher)
            service.argv = [*service.argv, *map(str, options)]
            service.start()
            service.url = f"redis://127.0.0.1:{port}/0"
            yield service

    return run


@pytest.fixture(scope="session")
def valkey(run_valkey):
    with run_valkey() as service:
        yield service


@pytest.fixture
async def external_redis(valkey):
    async with ExternalRedis(valkey.url, PASSWORD) as external:
        await external.redis.flushall()
        yield external


@pytest.fixture
async def external_http():
    async with ExternalHttp() as external:
        yield external


@pytest.fixture(params=["redis", "http"])
def external(request, external_redis, external_http):
    """The registry as its scheduler sees it."""
    return {"redis": external_redis, "http": external_http}[request.param]


@pytest.fixture
async def store(external):
    """The registry as the operator sees it."""
    async with connected(external.spec, external.secret) as store:
        yield store
