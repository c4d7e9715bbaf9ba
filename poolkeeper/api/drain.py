"""A WorkerPool's `spec.drain`."""

from typing import Annotated

from pydantic import Field, WithJsonSchema

from poolkeeper.api.model import Duration, Model, rules

_IS_PORT = (
    "type(self) == int ? self >= 1 && self <= 65535 : self.matches('^[-a-z0-9]*[a-z][-a-z0-9]*$')",
    "must be a number from 1 to 65535, or the name of a container's port",
)
_Port = Annotated[
    int | str,
    WithJsonSchema({"x-kubernetes-int-or-string": True, "maxLength": 15, **rules(_IS_PORT)}),
]
# Through the API server's proxy, a path with `..` could reach another object.
_IS_PATH = (
    "self.matches('^/[-A-Za-z0-9._~/]*([?][-A-Za-z0-9._~/=&%+:,]*)?$') && !self.contains('..')",
    "must be a path such as /busy or /metrics?name=jobs, without `..`",
)

LABEL_MATCHER = r'([A-Za-z_][A-Za-z0-9_]*) *(!?=) *"([^"]*)"'
_MATCHERS = f" *({LABEL_MATCHER} *(, *{LABEL_MATCHER} *)*)?"
_IS_METRIC = (
    f"self.matches('^[A-Za-z_:][A-Za-z0-9_:]*([{{]{_MATCHERS}[}}])?$')",
    'must be a metric\'s name, with an optional selector such as {queue="a",state!="idle"}',
)


class Endpoint(Model):
    """An HTTP endpoint in each of the pool's pods."""

    port: _Port
    """The port's number, or the name of a container's port."""

    path: str = Field("/", max_length=500, json_schema_extra=rules(_IS_PATH))
    """The URL's path, and an optional query."""


class BusyProbe(Endpoint):
    """A GET that says whether a worker is busy. The reply is a number, true or false. True and any
    number above zero mean busy. A worker that gives any other reply, or none, is waited for."""

    metric: str | None = Field(None, max_length=500, json_schema_extra=rules(_IS_METRIC))
    """If set, the reply is a Prometheus page, and the sum of this metric counts. A label selector
    with = and != may follow the name, as in jobs_running{queue="video"}."""


class Drain(Model):
    """How busy workers are removed."""

    timeout: Duration | None = None
    """How long a removal, or the pool's deletion, waits for a busy worker or for pinned workflows,
    such as 90s or 1h30m. By default there is no limit."""

    protect_busy: bool | None = None
    """Whether busy pods resist eviction and node autoscalers, and a cordoned node's workers are
    replaced. Protection costs a write for each job. The default is true for OneShot pools."""

    busy_probe: BusyProbe | None = None

    stop_intake: Endpoint | None = None
    """A POST that tells a draining worker to take no new job. Poolkeeper repeats it until the reply
    is 2xx, and again after a container restarts. Only then can the worker count as drained."""
