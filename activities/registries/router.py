"""The seam between Poolkeeper and whatever gives work to whole versions."""

from typing import Protocol

from poolkeeper.activities.errors import CallError
from poolkeeper.plan.routing import RoutingQuery, RoutingState
from poolkeeper.plan.steps import StartGate


class RouterError(CallError):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    @property
    def overtaken(self) -> bool:
        return self.reason in ("Overtaken", "Busy")


class Router(Protocol):
    """One pool's part of a router. A write that is given a `seen` fails if that is out of date."""

    async def read(self, question: RoutingQuery) -> RoutingState: ...

    async def route(self, seen: RoutingState, version: str | None, percent: int | None) -> None:
        """Make a version current, or with `percent` the ramp, first becoming the manager."""

    async def start_gate(self, step: StartGate) -> None:
        """Starting one that has already run does nothing."""

    async def register(self, version: str) -> None:
        """Do what a worker's first poll would, to get the error that it gets."""

    async def delete_version(self, version: str, *, forced: bool) -> None: ...

    async def leave(self, seen: RoutingState, *, delete: bool) -> None:
        """Delete the pool's deployment, or only stop being its manager."""
