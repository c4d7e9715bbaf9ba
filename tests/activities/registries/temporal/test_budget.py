import asyncio
from collections import Counter
from contextlib import suppress

from poolkeeper.activities import clock
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.temporal.budget import ReadBudget
from poolkeeper.activities.registries.temporal.connection import TemporalConnection
from poolkeeper.api.connection import Connection
from support.virtual_time import seconds, virtual_time  # noqa: F401


async def test_under_a_tight_limit_every_pool_gets_whole_reads_and_rollouts_get_more():
    wanted = Connection(address="temporal:7233", namespace="default", deployment_name="")
    connection, reads, allowed_at = TemporalConnection(wanted, {}, ReadBudget()), Counter(), 0.0

    async def one_a_second():
        nonlocal allowed_at
        if clock.monotonic() < allowed_at:
            raise ExternalError("LimitReached", "namespace rate limit exceeded")
        allowed_at = clock.monotonic() + 1

    async def poll(pool):
        while seconds() < 300:
            with suppress(ExternalError):
                for _ in range(3):
                    await connection.read(one_a_second, urgent=pool == 0)
                reads[pool] += 1

    await asyncio.gather(*map(poll, range(5)))
    settled = [reads[pool] for pool in range(1, 5)]
    assert min(settled) >= 5 and max(settled) - min(settled) <= 2, reads
    assert reads[0] > 2 * max(settled), reads
