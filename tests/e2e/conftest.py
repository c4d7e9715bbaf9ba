import socket

import pytest

from support.sandbox import start_sandbox
from support.site import Site


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    config = {
        # The limit is so low that runs continue as new throughout the tests.
        "limit.historyCount.suggestContinueAsNew": 300,
        "matching.maxVersionsInDeployment": 3,
    }
    with start_sandbox(tmp_path_factory.mktemp("stack"), config) as sandbox:
        yield sandbox


@pytest.fixture
def registry_type():
    """Parametrise this to put a test's pools on another registry."""
    return "workers"


@pytest.fixture
async def site(stack, tmp_path, registry_type):
    async with Site(stack, tmp_path) as site:
        if registry_type != "workers":
            await site.use_registry(registry_type)
        yield site
        site.check_promises()


@pytest.fixture
def dead_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]
