"""The routers of all pools, and the last answer from each."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakValueDictionary

from poolkeeper.activities.cache.store import Listeners
from poolkeeper.activities.registries.router import Router, RouterError
from poolkeeper.activities.registries.temporal.connection import Link, ReadBudget
from poolkeeper.activities.registries.temporal.router import TemporalRouter
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.rollout.routing_query import routing_query
from poolkeeper.plan.routing import RoutingQuery, RoutingState
from poolkeeper.plan.view import Pool, Secret, Unknown, View


@dataclass(frozen=True)
class RoutingRequest:
    """A question, with the credentials that it is asked with."""

    ref: PoolRef
    question: RoutingQuery
    secret: Secret | None

    @classmethod
    def of(cls, view: View) -> "RoutingRequest | Unknown":
        if not (isinstance(view.pool, Pool) and view.pool.profile.is_routed):
            return Unknown()
        question = routing_query(view, view.pool)
        if isinstance(question, Unknown):
            return question
        secret = view.secrets.get(question.connection.secret_name or "")
        return cls(view.ref, question, secret if isinstance(secret, Secret) else None)

    @property
    def credentials(self) -> Mapping[str, bytes]:
        return self.secret.data if self.secret else {}


@dataclass(frozen=True)
class Answer:
    enquiry: RoutingRequest
    routing: RoutingState | Unknown
    asked_at: float
    failures: int
    link: Link
    """Kept so that the link lives for as long as some pool uses it."""


class RoutingCache:
    def __init__(self, listeners: Listeners) -> None:
        self._listeners = listeners
        self.answers: dict[PoolRef, Answer] = {}
        self._links: WeakValueDictionary[object, Link] = WeakValueDictionary()
        self._budgets: dict[tuple[str, str], ReadBudget] = defaultdict(ReadBudget)

    def cached(self, view: View) -> RoutingState | Unknown:
        enquiry, answer = RoutingRequest.of(view), self.answers.get(view.ref)
        if isinstance(enquiry, Unknown):
            return enquiry
        return answer.routing if answer and answer.enquiry == enquiry else Unknown()

    async def live(self, view: View) -> RoutingState | Unknown:
        enquiry = RoutingRequest.of(view)
        return enquiry if isinstance(enquiry, Unknown) else await self.ask(enquiry)

    async def ask(self, enquiry: RoutingRequest) -> RoutingState | Unknown:
        ref, link, asked_at = enquiry.ref, self._link(enquiry), time.monotonic()
        routing: RoutingState | Unknown
        try:
            routing, failures = await self.router(enquiry).read(enquiry.question), 0
        except RouterError as error:
            # One failure may be a blip, and is not worth a condition.
            failures = 1 + (self.answers[ref].failures if ref in self.answers else 0)
            routing = Unknown(str(error), error.reason) if failures > 1 else Unknown()

        before = self.answers.get(ref)
        if before is None or before.asked_at < asked_at:
            self.answers[ref] = Answer(enquiry, routing, asked_at, failures, link)
            if before is None or (before.enquiry, before.routing) != (enquiry, routing):
                self._listeners.pool_changed((ref.namespace, ref.name))
        return routing

    def router(self, enquiry: RoutingRequest) -> Router:
        name = enquiry.question.connection.deployment_name
        return TemporalRouter(self._link(enquiry), name, enquiry.ref.manager_identity)

    def _link(self, enquiry: RoutingRequest) -> Link:
        connection = enquiry.question.connection.model_copy(update={"deployment_name": ""})
        # With the Kubernetes namespace in the key, no tenant can ever get another's client.
        key = enquiry.ref.namespace, repr(connection), frozenset(enquiry.credentials.items())
        if (link := self._links.get(key)) is None:
            budget = self._budgets[connection.address, connection.namespace]
            link = self._links[key] = Link(connection, enquiry.credentials, budget)
        return link
