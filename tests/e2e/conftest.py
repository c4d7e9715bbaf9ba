import socket

import pytest

from support.e2e.harness import Harness
from support.e2e.sandbox import start_sandbox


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
async def harness(stack, tmp_path, registry_type):
    async with Harness(stack, tmp_path) as harness:
        if registry_type != "workers":
            await harness.use_registry(registry_type)
        yield harness
        harness.check_promises()


@pytest.fixture
def dead_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]
