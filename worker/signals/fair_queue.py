"""Admitting only a few pools at a time to work that is not urgent.

If a thousand pools were signalled at once, each would be slow, time out and be requeued, and a
drain would wait behind them all. A queued pool costs nothing, and its changes are applied together.
"""

import asyncio
from collections.abc import Callable

from poolkeeper.api.names import PoolRef

_SLOTS = 8
# After this long a pool carries on without its slot, so that a slow pool cannot block the queue.
_SLOT_SECONDS = 3.0
# Each overdue pool then lengthens the slots of others. If all pools are slow, Temporal or the
# cluster is overloaded, and admitting more pools would make that worse.
_OVERDUE_SECONDS, _LARGEST_MULTIPLIER = 60.0, 7


class FairQueue:
    """Serves namespaces round-robin. No slot expires while `is_paused`, as in an outage."""

    def __init__(self, is_paused: Callable[[], bool]) -> None:
        self._is_paused = is_paused
        self.admitted: set[PoolRef] = set()
        """A pool stays admitted until it leaves, even after it has lost its slot."""
        self._waiting: dict[str, dict[PoolRef, Callable[[], None]]] = {}
        self._slots: dict[PoolRef, asyncio.TimerHandle] = {}
        self._overdue: dict[PoolRef, asyncio.TimerHandle] = {}

    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def request(self, ref: PoolRef, wake: Callable[[], None]) -> bool:
        """Return whether the pool is admitted. If not, it is queued until `wake` is called."""
        if ref not in self.admitted:
            self._waiting.setdefault(ref.namespace, {})[ref] = wake
            self._admit()
        return ref in self.admitted

    def free_slot(self, ref: PoolRef) -> None:
        self._dequeue(ref)
        if timer := self._slots.pop(ref, None) or self._overdue.pop(ref, None):
            timer.cancel()
        self._admit()

    def leave(self, ref: PoolRef) -> None:
        self.admitted.discard(ref)
        self.free_slot(ref)

    def wake_all(self) -> None:
        """Wake the queued pools without admitting them."""
        for pools in self._waiting.values():
            for wake in pools.values():
                wake()

    def _admit(self) -> None:
        while self._waiting and len(self._slots) < _SLOTS:
            namespace = next(iter(self._waiting))
            pools = self._waiting[namespace] = self._waiting.pop(namespace)  # Moves it to the back.
            ref, wake = next(iter(pools.items()))
            self._dequeue(ref)
            self._start_slot(ref)
            self.admitted.add(ref)
            wake()

    def _dequeue(self, ref: PoolRef) -> None:
        pools = self._waiting.get(ref.namespace, {})
        if pools.pop(ref, None) and not pools:
            del self._waiting[ref.namespace]

    def _start_slot(self, ref: PoolRef) -> None:
        seconds = _SLOT_SECONDS * min(1 + len(self._overdue), _LARGEST_MULTIPLIER)
        self._slots[ref] = asyncio.get_running_loop().call_later(seconds, self._expire, ref)

    def _expire(self, ref: PoolRef) -> None:
        if self._is_paused():
            self._start_slot(ref)
            return
        del self._slots[ref]
        loop = asyncio.get_running_loop()
        self._overdue[ref] = loop.call_later(_OVERDUE_SECONDS, self.free_slot, ref)
        self._admit()
