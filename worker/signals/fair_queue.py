"""Letting only a few pools at a time begin work that can wait.

Signalled all at once, a thousand pools would each crawl, time out and be reminded, and a drain
would queue behind them all. In line a pool costs nothing, and what changes is later done in one go.
"""

import asyncio
from collections.abc import Callable

_AT_ONCE = 8
# After this a pool carries on without its place, so that a slow one cannot hold up the line.
_TURN_SECONDS = 3.0
# It then lengthens the turns of others. Where all are slow, it is Temporal or the cluster that is
# overloaded, and letting more in would make that worse.
_OVERTIME_SECONDS, _LONGEST_IN_TURNS = 60.0, 7


class FairQueue:
    """Each namespace has a line, and they are served in rotation.

    No turn runs out while `is_halted`: the next pool would fare no better.
    """

    def __init__(
        self,
        at_once: int = _AT_ONCE,
        turn_seconds: float = _TURN_SECONDS,
        *,
        is_halted: Callable[[], bool] = lambda: False,
    ) -> None:
        self._at_once, self._turn_seconds, self._is_halted = at_once, turn_seconds, is_halted
        self._lines: dict[str, dict[Ticket, None]] = {}
        self._inside: dict[Ticket, asyncio.TimerHandle] = {}
        self._overtime: dict[Ticket, asyncio.TimerHandle] = {}

    def is_crowded(self) -> bool:
        return bool(self._lines)

    def join(self, ticket: "Ticket") -> None:
        self._lines.setdefault(ticket.namespace, {}).setdefault(ticket)
        self._admit()

    def leave(self, ticket: "Ticket") -> None:
        self._step_out(ticket)
        if timer := self._inside.pop(ticket, None) or self._overtime.pop(ticket, None):
            timer.cancel()
        self._admit()

    def wake_the_waiting(self) -> None:
        """They keep their places."""
        for line in self._lines.values():
            for ticket in line:
                ticket.wake()

    def _admit(self) -> None:
        while self._lines and len(self._inside) < self._at_once:
            namespace = next(iter(self._lines))
            line = self._lines[namespace] = self._lines.pop(namespace)
            self._step_out(ticket := next(iter(line)))
            self._begin_turn(ticket)
            ticket.called = True
            ticket.wake()

    def _begin_turn(self, ticket: "Ticket") -> None:
        turn = self._turn_seconds * min(1 + len(self._overtime), _LONGEST_IN_TURNS)
        self._inside[ticket] = asyncio.get_running_loop().call_later(turn, self._overrun, ticket)

    def _step_out(self, ticket: "Ticket") -> None:
        line = self._lines.get(ticket.namespace, {})
        line.pop(ticket, None)
        if not line:
            self._lines.pop(ticket.namespace, None)

    def _overrun(self, ticket: "Ticket") -> None:
        if self._is_halted():
            self._begin_turn(ticket)
            return
        del self._inside[ticket]
        loop = asyncio.get_running_loop()
        self._overtime[ticket] = loop.call_later(_OVERTIME_SECONDS, self.leave, ticket)
        self._admit()


class Ticket:
    """One pool's. Once it has been called, it is good until it is handed in."""

    def __init__(self, turnstile: FairQueue, namespace: str, wake: Callable[[], None]) -> None:
        self._turnstile, self.namespace, self.wake = turnstile, namespace, wake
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
