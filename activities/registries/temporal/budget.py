"""Sharing a Temporal namespace's rate limit among the operator's reads."""

import asyncio
import heapq
import itertools
import math

from poolkeeper.activities import clock

# By default the server allows 50 reads a second per namespace, shared with other replicas and KEDA.
_MOST_PER_SECOND, _LEAST_PER_SECOND = 20.0, 0.5
_BURST_SECONDS = 0.5
_GAIN_PER_READ = 0.05
# An urgent read passes others that have waited less than this, so none waits for ever.
_HEAD_START_SECONDS = 5.0


class ReadBudget:
    """Reads take turns. The rate halves when the server refuses one, and then slowly recovers."""

    def __init__(self, per_second: float = _MOST_PER_SECOND) -> None:
        self._most = self._rate = per_second
        self._next, self._slowed_at = -math.inf, -math.inf
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._order, self._is_scheduled = itertools.count(), False

    async def take(self, *, urgent: bool = False) -> None:
        turn = asyncio.get_running_loop().create_future()
        place = clock.monotonic() - (_HEAD_START_SECONDS if urgent else 0)
        heapq.heappush(self._waiting, (place, next(self._order), turn))
        if not self._is_scheduled:
            self._admit()
        await turn

    def note_success(self) -> None:
        self._rate = min(self._rate + _GAIN_PER_READ, self._most)

    def note_refusal(self) -> None:
        """Reads that were sent together are refused together, and count once."""
        now = clock.monotonic()
        if now >= self._slowed_at + 1 / self._rate:
            self._rate, self._slowed_at = max(self._rate / 2, _LEAST_PER_SECOND), now
        self._next = max(self._next, now + 1 / self._rate)

    def _admit(self) -> None:
        now = clock.monotonic()
        while self._waiting and self._next <= now:
            if not (turn := heapq.heappop(self._waiting)[2]).cancelled():
                self._next = max(self._next, now - _BURST_SECONDS) + 1 / self._rate
                turn.set_result(None)
        self._is_scheduled = bool(self._waiting)
        if self._waiting:
            asyncio.get_running_loop().call_later(max(self._next - now, 0.001), self._admit)
