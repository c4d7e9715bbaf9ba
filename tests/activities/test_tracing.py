"""What spans record, and what they must not."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from poolkeeper.activities import tracing
from poolkeeper.activities.errors import ExternalError
from support.model import REF


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(tracing, "_TRACER", provider.get_tracer("test"))
    return exporter.get_finished_spans


def test_without_the_sdk_no_traceparent_reaches_a_history():
    with tracing.pool_span("observe", REF):
        assert (tracing.traceparent(), tracing.current_pool.get()) == ("", REF)


def test_only_calls_within_a_pools_work_are_traced(spans):
    with tracing.http_span("kubernetes", "LIST", "https://api.test/pods"):
        pass
    with (
        tracing.pool_span("apply", REF),
        tracing.http_span("kubernetes", "GET", "https://api.test/pods?canary"),
    ):
        pass
    call, work = spans()
    assert call.name == "kubernetes GET" and call.parent.span_id == work.context.span_id
    assert "canary" not in call.to_json()


def test_an_unexpected_exception_leaves_its_type_but_no_text_or_stack(spans):
    with pytest.raises(KeyError), tracing.pool_span("apply", REF), tracing.client_span("GET", {}):
        raise KeyError("canary")
    assert [span.attributes["error.type"] for span in spans()] == ["KeyError"] * 2
    assert not any(span.events or "canary" in span.to_json() for span in spans())


def test_a_span_keeps_its_first_error(spans):
    with pytest.raises(ExternalError), tracing.pool_span("apply", REF):
        tracing.set_error("RateLimited", "first")
        raise ExternalError("Refused", "second")
    assert [span.status.description for span in spans()] == ["first"]
