"""The routing state of each routed pool, as its router last reported it."""

import asyncio
from dataclasses import dataclass
from weakref import WeakValueDictionary

from poolkeeper.activities import clock
from poolkeeper.activities.cache.store import Listeners
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.drivers import driver_of
from poolkeeper.activities.registries.seams import Router
from poolkeeper.api.names import PoolRef
from poolkeeper.api.systems.base import System
from poolkeeper.plan.rollout.routing_query import routing_query
from poolkeeper.plan.routing import RoutingQuery, RoutingState
from poolkeeper.plan.view import Pool, Secret, Unknown, View


@dataclass(frozen=True)
class RoutingRequest:
    """A pool's routing query, with the system and the credentials that it is sent with."""

    ref: PoolRef
    query: RoutingQuery
    secret: Secret | None
    system: System

    @classmethod
    def of(cls, view: View) -> "RoutingRequest | Unknown":
        if not (isinstance(view.pool, Pool) and view.pool.profile.connects_pods):
            return Unknown()
        query = routing_query(view, view.pool)
        if isinstance(query, Unknown):
            return query
        found = view.secrets.get(query.connection.secret_name or "")
        secret = found if isinstance(found, Secret) else None
        return cls(view.ref, query, secret, view.pool.profile.system)

    def router(self) -> Router:
        create = driver_of(self.system).router
        assert create is not None, f"{self.system.title} offers no router"
        return create(self.ref, self.query.connection, self.secret.data if self.secret else {})


@dataclass(frozen=True)
class RoutingResponse:
    request: RoutingRequest
    routing: RoutingState | Unknown
    asked_at: float
    failures: int
    router: Router
    """Keeps the router's connection open for as long as the pool is polled."""


class RoutingCache:
    def __init__(self, listeners: Listeners) -> None:
        self._listeners = listeners
        self.responses: dict[PoolRef, RoutingResponse] = {}
        self._reading = WeakValueDictionary[tuple[PoolRef, str | None, str], asyncio.Lock]()

    def cached(self, view: View) -> RoutingState | Unknown:
        request, response = RoutingRequest.of(view), self.responses.get(view.ref)
        if isinstance(request, Unknown):
            return request
        return response.routing if response and response.request == request else Unknown()

    async def live(self, view: View) -> RoutingState | Unknown:
        request = RoutingRequest.of(view)
        return request if isinstance(request, Unknown) else await self.refresh(request)

    async def refresh(self, request: RoutingRequest) -> RoutingState | Unknown:
        """Callers with the same query share a read that starts after they came. Separate reads
        would each be slower, because they share one rate limit."""
        came_at, query = clock.monotonic(), request.query
        key = request.ref, query.target, query.status_digest
        async with self._reading.setdefault(key, asyncio.Lock()):
            last = self.responses.get(request.ref)
            if last and last.request == request and last.asked_at > came_at:
                return last.routing
            return await self._read(request)

    async def _read(self, request: RoutingRequest) -> RoutingState | Unknown:
        ref, router, asked_at = request.ref, request.router(), clock.monotonic()
        routing: RoutingState | Unknown
        try:
            routing, failures = await router.read(request.query), 0
        except ExternalError as error:
            # A single failure may be transient, and is not worth a condition.
            failures = 1 + (self.responses[ref].failures if ref in self.responses else 0)
            routing = Unknown(str(error), error.reason) if failures > 1 else Unknown()

        before = self.responses.get(ref)
        if before is None or before.asked_at < asked_at:
            self.responses[ref] = RoutingResponse(request, routing, asked_at, failures, router)
            if before is None or (before.request, before.routing) != (request, routing):
                self._listeners.pool_changed((ref.namespace, ref.name))
        return routing
