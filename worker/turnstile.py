"""Letting only a few pools at a time begin work that can wait.

Signalled all at once, a thousand pools would each crawl, time out and be reminded, and a drain
would queue behind them all. In line a pool costs nothing, and what changes is later done in one go.
"""

import asyncio
from collections.abc import Callable

_AT_ONCE = 8
# After this a pool carries on without its place, so that a slow one cannot hold up the line.
_TURN_SECONDS = 3.0
# It then lengthens the turns of others, for this long at most. Where all are slow, it is Temporal
# or the cluster that is overloaded, and letting more in would make that worse.
_OVERTIME_SECONDS = 60.0


class Turnstile:
    def __init__(self, at_once: int = _AT_ONCE, turn_seconds: float = _TURN_SECONDS) -> None:
        self._at_once, self._turn_seconds = at_once, turn_seconds
        self._line: dict[Ticket, None] = {}
        self._inside: dict[Ticket, asyncio.TimerHandle] = {}
        self._overtime: dict[Ticket, asyncio.TimerHandle] = {}

    def is_crowded(self) -> bool:
        return bool(self._line)

    def join(self, ticket: "Ticket") -> None:
        self._line.setdefault(ticket)
        self._admit()

    def leave(self, ticket: "Ticket") -> None:
        self._line.pop(ticket, None)
        if timer := self._inside.pop(ticket, None) or self._overtime.pop(ticket, None):
            timer.cancel()
        self._admit()

    def _admit(self) -> None:
        while self._line and len(self._inside) < self._at_once:
            del self._line[ticket := next(iter(self._line))]
            turn = self._turn_seconds * (1 + len(self._overtime))
            self._inside[ticket] = asyncio.get_running_loop().call_later(
                turn, self._overrun, ticket
            )
            ticket.called = True
            ticket.on_call()

    def _overrun(self, ticket: "Ticket") -> None:
        del self._inside[ticket]
        loop = asyncio.get_running_loop()
        self._overtime[ticket] = loop.call_later(_OVERTIME_SECONDS, self.leave, ticket)
        self._admit()


class Ticket:
    """One pool's. Once it has been called, it is good until it is handed in."""

    def __init__(self, turnstile: Turnstile, on_call: Callable[[], None]) -> None:
        self._turnstile, self.on_call = turnstile, on_call
        self.called = False

    def enter(self) -> bool:
        """If it may not yet, it is in line."""
        if not self.called:
            self._turnstile.join(self)
        return self.called

    def make_room(self) -> None:
        self._turnstile.leave(self)

    def hand_in(self) -> None:
        self.called = False
        self.make_room()
