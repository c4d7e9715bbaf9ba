"""A clock that jumps to the next timer instead of waiting. Import the fixture to use it."""

import asyncio
from datetime import timedelta

import pytest

from poolkeeper.activities import clock
from support.model import START

# Every iteration of the loop takes some time, as on a real clock. Otherwise a wait for a rounding
# error's worth of time would repeat for ever.
_ITERATION_SECONDS = 1e-6


@pytest.fixture(autouse=True)
async def virtual_time():
    """The loop's clock starts at 0, and the wall clock at the in-memory model's START."""
    loop, elapsed = asyncio.get_running_loop(), 0.0
    select = loop._selector.select

    def skip_wait(timeout):
        nonlocal elapsed
        assert timeout is not None, "every task waits, and no timer is set"
        elapsed += max(timeout, _ITERATION_SECONDS)
        return select(0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "time", lambda: elapsed)
        patch.setattr(loop._selector, "select", skip_wait)
        patch.setattr(clock, "now", lambda: START + timedelta(seconds=elapsed))
        yield
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()


def seconds():
    """The virtual time, rounded so that tests can compare it with ==."""
    return round(clock.monotonic(), 2)


async def sleep_until(moment):
    await asyncio.sleep(moment - clock.monotonic())
