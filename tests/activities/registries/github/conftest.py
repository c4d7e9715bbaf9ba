import asyncio

import pytest

from poolkeeper.activities.registries.github import runner_cache


@pytest.fixture(autouse=True)
def fresh_listings(monkeypatch):
    """Consecutive reads each list the runners, unless a test raises FRESH_SECONDS."""
    read = runner_cache.RunnerCache.read

    async def read_after_expiry(self):
        await asyncio.sleep(0)  # A cached listing expires by a timer, even with a TTL of 0.
        return await read(self)

    monkeypatch.setattr(runner_cache, "FRESH_SECONDS", 0)
    monkeypatch.setattr(runner_cache.RunnerCache, "read", read_after_expiry)
