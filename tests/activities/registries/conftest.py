from contextlib import ExitStack, contextmanager

import pytest

from poolkeeper.sandbox.loopback import reserve_port
from poolkeeper.sandbox.processes.launcher import Launcher
from poolkeeper.sandbox.programs import find_programs
from poolkeeper.sandbox.servers.valkey import valkey_service
from support.backends import connected
from support.stores import HttpSide, RedisSide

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
async def redis_side(valkey):
    async with RedisSide(valkey.url, PASSWORD) as side:
        await side.redis.flushall()
        yield side


@pytest.fixture
async def http_side():
    async with HttpSide() as side:
        yield side


@pytest.fixture(params=["redis", "http"])
def side(request, redis_side, http_side):
    """The registry as its scheduler sees it."""
    return {"redis": redis_side, "http": http_side}[request.param]


@pytest.fixture
async def store(side):
    """The registry as the operator sees it."""
    async with connected(side.spec, side.secret) as store:
        yield store
