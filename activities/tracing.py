"""Spans. Until `start` is called they cost nothing, and OpenTelemetry is not even imported.

A span holds names, counts and errors that are safe to show: never a body, a header or a query.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from poolkeeper.activities.errors import CallError
from poolkeeper.api.names import PoolRef

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer

Attributes = Mapping[str, str | int]

current_pool: ContextVar[PoolRef | None] = ContextVar("current_pool", default=None)
"""The pool that this task works for. Logs name it."""

_tracer: "Tracer | None" = None
_current: "ContextVar[Span | None]" = ContextVar("current_span", default=None)


def start(tracer: "Tracer") -> None:
    global _tracer
    _tracer = tracer


@contextmanager
def work(
    name: str,
    ref: PoolRef,
    *,
    parent: str = "",
    links: Sequence[str] = (),
    since: float | None = None,
) -> Iterator[None]:
    """Work for a pool, in a new trace unless it has a parent. Both that and `links` are W3C
    `traceparent`s, as `handle` gives them."""
    token = current_pool.set(ref)
    try:
        with _pool_span(_tracer, name, ref, parent, links, since) if _tracer else nullcontext():
            yield
    finally:
        current_pool.reset(token)


def call(name: str, attributes: Attributes) -> AbstractContextManager[None]:
    """A call to another system. Outside `work`, as for watches and polls, it is not traced."""
    outer = _current.get()
    # A poller that an activity happened to start inherits its span, and outlives it.
    if _tracer is None or outer is None or not outer.is_recording():
        return nullcontext()
    from opentelemetry.trace import SpanKind, set_span_in_context

    context = set_span_in_context(outer)
    return _enter(_tracer.start_span(name, context, SpanKind.CLIENT, attributes))


def http_call(system: str, method: str, url: str) -> AbstractContextManager[None]:
    if _tracer is None:
        return nullcontext()
    parts = urlsplit(url)
    return call(
        f"{system} {method}",
        {
            "http.request.method": method,
            "server.address": parts.hostname or "",
            "url.path": parts.path,
        },
    )


def note(attributes: Attributes) -> None:
    if (span := _current.get()) and span.is_recording():
        span.set_attributes(attributes)


def fail(kind: str, message: str = "") -> None:
    """The first cause stands."""
    if (span := _current.get()) and span.is_recording():
        from opentelemetry.trace import StatusCode

        if "error.type" in getattr(span, "attributes", ()):
            return
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, message)


def handle() -> str:
    """What lets another process carry on this trace. Empty if there is none."""
    if (span := _current.get()) is None:
        return ""
    ids = span.get_span_context()
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"


def _pool_span(
    tracer: "Tracer",
    name: str,
    ref: PoolRef,
    parent: str,
    links: Sequence[str],
    since: float | None,
) -> AbstractContextManager[None]:
    from opentelemetry.trace import Link, get_current_span

    linked = (get_current_span(_context_of(link)).get_span_context() for link in links)
    span = tracer.start_span(
        name,
        _context_of(parent),
        attributes={"k8s.namespace.name": ref.namespace, "poolkeeper.pool": ref.name},
        links=[Link(ids) for ids in linked if ids.is_valid],
        start_time=None if since is None else int(since * 1e9),
    )
    return _enter(span)


def _context_of(traceparent: str) -> "Context":
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({"traceparent": traceparent})


@contextmanager
def _enter(span: "Span") -> Iterator[None]:
    token = _current.set(span)
    try:
        yield
    except Exception as error:
        if not isinstance(error, CallError):
            fail(type(error).__name__)  # Its text could quote a secret.
        elif error.is_conflict:
            note({"poolkeeper.is_conflict": str(error)})
        else:
            fail(error.reason, str(error))
        raise
    finally:
        _current.reset(token)
        span.end()
