"""Configuring OpenTelemetry from its standard variables. The SDK is imported only when needed."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from opentelemetry import trace

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.worker.settings import StartupError

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics.export import MetricReader
    from opentelemetry.sdk.resources import Resource

    from poolkeeper.worker.telemetry.exporter import MetricsExporter

_PACKAGES = {"grpc": "grpc", "http/protobuf": "http"}
_FLUSH_SECONDS = 3


def otlp_protocol(signal: str, env: Mapping[str, str]) -> str | None:
    """Return the protocol for exporting TRACES or METRICS, or None if they are not exported."""

    def setting(name: str) -> str:
        own = env.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}")
        return (own or env.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()

    if env.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    variable = f"OTEL_{signal}_EXPORTER"
    exporters = {name.strip().lower() for name in env.get(variable, "").split(",")} - {""}
    known = {"otlp", "none", *(["prometheus"] if signal == "METRICS" else [])}
    if not exporters <= known:
        raise StartupError(f"{variable} takes {' or '.join(sorted(known))}, not {env[variable]!r}")
    if not ("otlp" in exporters if exporters else setting("ENDPOINT")):
        return None
    if (protocol := setting("PROTOCOL") or "http/protobuf") not in _PACKAGES:
        raise StartupError(
            f"OTEL_EXPORTER_OTLP_PROTOCOL takes grpc or http/protobuf, not {protocol!r}"
        )
    return protocol


class Telemetry:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._metrics: MetricsExporter | None = None
        self._flushes: list[Callable[[], object]] = []

    async def __aenter__(self) -> Self:
        traces, metrics = (otlp_protocol(signal, os.environ) for signal in ("TRACES", "METRICS"))
        logging.getLogger("opentelemetry.util.re").addFilter(_redact_header)
        try:
            if traces:
                self._export_traces(traces)
            if metrics:
                self._export_metrics(metrics)
        except (OSError, ValueError) as error:
            raise StartupError(f"the OTEL_* settings are unusable: {error}") from None
        return self

    async def __aexit__(self, *_: object) -> None:
        """Flush the exporters. A collector that is down must not delay the exit for long."""
        threads = [threading.Thread(target=flush, daemon=True) for flush in self._flushes]
        for thread in threads:
            thread.start()
        with suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                while any(thread.is_alive() for thread in threads):
                    await asyncio.sleep(0.02)

    async def scrape(self) -> bytes:
        if self._metrics is None:
            await asyncio.to_thread(import_module, "poolkeeper.worker.telemetry.exporter")
        return await self._start_metrics().scrape()

    def _start_metrics(self, *readers: "MetricReader") -> "MetricsExporter":
        from poolkeeper.worker.telemetry.exporter import MetricsExporter

        self._metrics = self._metrics or MetricsExporter(self._cache, self._resource(), readers)
        return self._metrics

    def _export_traces(self, protocol: str) -> None:
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider(resource=self._resource(), shutdown_on_exit=False)
        exporter = _exporters(protocol, "trace").OTLPSpanExporter()
        provider.add_span_processor(BatchSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        self._flushes.append(provider.shutdown)

    def _export_metrics(self, protocol: str) -> None:
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        reader = PeriodicExportingMetricReader(_exporters(protocol, "metric").OTLPMetricExporter())
        self._flushes.append(self._start_metrics(reader).provider.shutdown)

    def _resource(self) -> "Resource":
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource

        defaults = {
            "service.name": "poolkeeper",
            "service.instance.id": f"{socket.gethostname()}:{os.getpid()}",
            "poolkeeper.installation": self._cache.installation,
        }
        return Resource.create(defaults).merge(OTELResourceDetector().detect())


def _exporters(protocol: str, signal: str) -> Any:
    package = f"opentelemetry.exporter.otlp.proto.{_PACKAGES[protocol]}"
    return import_module(f"{package}.{signal}_exporter")


def _redact_header(record: logging.LogRecord) -> bool:
    """The SDK quotes a header that it cannot parse, and that is usually a credential."""
    record.msg, record.args = "OTEL_EXPORTER_OTLP_HEADERS takes URL-encoded name=value pairs", ()
    return True
