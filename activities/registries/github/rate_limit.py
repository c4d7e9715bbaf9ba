"""Tracks GitHub's rate limits, and shares them between replicas through the status."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from poolkeeper.activities.errors import CallError, ExternalError
from poolkeeper.activities.registries.drivers import StatusStore
from poolkeeper.api.model import timestamp
from poolkeeper.plan.backoff import Backoff

log = logging.getLogger(__name__)

_WAITS = Backoff(first=60, longest=3660)
_WRITE_TIMEOUT = 5


class RateLimit:
    def __init__(self, status_store: StatusStore) -> None:
        self._status = status_store
        self._until = 0
        self._refusals = 0
        self._limit = self._remaining = self._reset = 0
        self._written: tuple[int, float] = (-1, 0.0)
        self.calls = 0
        self.charged = 0
        """The calls that counted against the hourly limit."""

    @property
    def spacing(self) -> float:
        """Seconds per call that make the limit last until its reset; 0 while half is left."""
        if self._remaining * 2 >= self._limit:
            return 0
        return max(self._reset - time.time(), 0) / max(self._remaining, 1)

    async def check(self) -> None:
        """Fail if GitHub may not be called now."""
        until = max(self._until, self._stored_until)
        if until > time.time():
            await self._share()
            raise _limited(until)

    async def observe(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        """Read the limits from a reply, and fail if the reply says that a limit is exceeded."""
        now = time.time()
        self.calls += 1
        self.charged += status != 304
        limit, remaining, reset = (
            _number(headers, f"x-ratelimit-{name}") for name in ("limit", "remaining", "reset")
        )
        if limit and reset and remaining is not None:
            self._limit, self._remaining, self._reset = limit, remaining, reset
        spent_until = reset if remaining == 0 and reset and reset > now else 0
        retry_after = _number(headers, "retry-after")
        refused = status == 429 or (
            status == 403
            and (remaining == 0 or retry_after is not None or b"rate limit" in body.lower())
        )

        until: float = spent_until
        if refused and retry_after is not None:
            until = max(until, now + max(retry_after, 1))
        elif refused and not until and self._until <= now:
            # Calls that were in flight together count as one refusal.
            until = now + _WAITS.delay(self._refusals)
            self._refusals += 1
        elif not refused and self._until + _WAITS.first <= now:
            self._refusals = 0
        self._until = max(self._until, math.ceil(min(until, now + _WAITS.longest)))
        await self._share()
        if refused:
            raise _limited(max(self._until, self._stored_until))

    @property
    def _stored_until(self) -> int:
        until = self._status.read().rate_limited_until
        return math.ceil(until.timestamp()) if until else 0

    async def _share(self) -> None:
        """Write a later limit to the status, or remove one that has passed."""
        now, stored_until = time.time(), self._stored_until
        if self._until > max(now, stored_until):
            wanted = self._until
        elif 0 < stored_until <= now:
            wanted = 0
        else:
            return
        # The status is read from a cache, which shows a write only a moment later.
        if wanted == self._written[0] and now - self._written[1] < _WRITE_TIMEOUT:
            return
        self._written = (wanted, now)
        value = timestamp(datetime.fromtimestamp(wanted, UTC)) if wanted else None
        try:
            async with asyncio.timeout(_WRITE_TIMEOUT):
                await self._status.write({"rateLimitedUntil": value})
        except (CallError, TimeoutError) as error:
            log.warning("Cannot record GitHub's rate limit: %s", str(error) or "timed out")


def _number(headers: Mapping[str, str], name: str) -> int | None:
    value = headers.get(name, "")
    return int(value) if value.isdecimal() and len(value) <= 11 else None


def _limited(until: int) -> ExternalError:
    when = datetime.fromtimestamp(until, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return ExternalError("RateLimited", f"GitHub's rate limit is used up until {when}")
