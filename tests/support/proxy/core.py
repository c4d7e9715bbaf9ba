"""What every protocol shares: the log of calls, and the choice of an answer to each call.

An answer is one of these:

- None: forward the call to the server.
- RESET: close the connection.
- HANG: never reply.
- An error or a reply in the protocol's own terms, which the handler sends in the server's place.
"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

HOST = "127.0.0.1"
RESET, HANG = "reset", "hang"


@dataclass(eq=False)
class Call:
    method: str = ""
    path: str = ""
    query: dict = field(default_factory=dict)
    data: bytes = b""
    status: int = 0
    reply: bytes = b""
    deliver: object = field(default=None, repr=False)
    """Sends the call to the server, and sends nothing to the client."""


@dataclass(eq=False)
class Fault:
    """Answers the matching calls until the fault is lifted, or has fired `times` times."""

    answer: object
    """An answer, or an async function from the call to an answer."""
    matches: object
    times: int | None = None
    fired: int = 0
    lifted: asyncio.Event = field(default_factory=asyncio.Event)

    def lift(self):
        self.lifted.set()

    def applies(self, call):
        return not self.lifted.is_set() and self.fired != self.times and self.matches(call)


class Faults:
    def __init__(self):
        self._faults = []

    def add(self, answer, matches=lambda call: True, times=None):
        self._faults.append(fault := Fault(answer, matches, times))
        return fault

    async def answer(self, call):
        """The answer of the oldest fault that applies, or None."""
        if fault := next((fault for fault in self._faults if fault.applies(call)), None):
            fault.fired += 1
            return await fault.answer(call) if callable(fault.answer) else fault.answer
        return None


class Proxy:
    """A handler implements `_listen`, and passes each call to `_answer`."""

    def __init__(self):
        self.calls = []
        self.faults = Faults()
        self.on_reply = None
        """An async function that gets each call when the server has replied, before the client."""
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        self.port = await self._listen()
        self.address = f"{HOST}:{self.port}"
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def _listen(self):
        """Start the server, leave its cleanup on `_stack`, and return its port."""
        raise NotImplementedError

    async def _answer(self, call):
        self.calls.append(call)
        return await self.faults.answer(call)

    async def _replied(self, call, status, reply):
        call.status, call.reply = status, reply
        if self.on_reply:
            await self.on_reply(call)
