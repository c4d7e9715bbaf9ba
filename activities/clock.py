"""The time, as the operator process reads it. Tests replace the loop's clock and `now`."""

import asyncio
from datetime import UTC, datetime


def monotonic() -> float:
    return asyncio.get_running_loop().time()


def now() -> datetime:
    return datetime.now(UTC)
