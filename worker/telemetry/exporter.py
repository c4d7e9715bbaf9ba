"""Exporting the metrics to /metrics and over OTLP. This module imports the SDK, which is slow."""

import asyncio
import threading
from collections.abc import Sequence
from functools import partial

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader
from opentelemetry.sdk.metrics.view import View
from opentelemetry.sdk.resources import Resource
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.metrics import COUNTERS, HISTOGRAMS
from poolkeeper.worker.telemetry.gauges import GAUGES, Samples, collect_samples

# The SDK would stop at 2,000 series a metric, and count those of deleted pools too.
_UNLIMITED = View(instrument_name="poolkeeper.*", aggregation_cardinality_limit=10**9)


class MetricsExporter:
    """The SDK collects in other threads, which ask the event loop to read the cache."""

    def __init__(self, cache: Cache, resource: Resource, readers: Sequence[MetricReader]) -> None:
        self._cache, self._loop = cache, asyncio.get_running_loop()
        self._collection = threading.local()
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        prometheus = PrometheusMetricReader(scope_info_enabled=False, registry=self._registry)
        self.provider = MeterProvider(
            [prometheus, *readers], resource, shutdown_on_exit=False, views=[_UNLIMITED]
        )
        meter = self.provider.get_meter("poolkeeper")
        for gauge in GAUGES:
            observe = partial(self._observe, gauge.name)
            meter.create_observable_gauge(gauge.name, [observe], gauge.unit, gauge.description)
        for counter in COUNTERS:
            observe = partial(self._observe, counter.name)
            meter.create_observable_counter(counter.name, [observe], "", counter.description)
        for histogram in HISTOGRAMS:
            described = histogram.name, "s", histogram.description
            instrument = meter.create_histogram(
                *described, explicit_bucket_boundaries_advisory=histogram.buckets
            )
            histogram.send_to(instrument.record)

    async def scrape(self) -> bytes:
        return await asyncio.to_thread(generate_latest, self._registry)

    def _observe(self, name: str, options: CallbackOptions) -> list[Observation]:
        # One read of the cache serves a whole collection, which asks for each metric once.
        unread: Samples = getattr(self._collection, "unread", {})
        if name not in unread:
            future = asyncio.run_coroutine_threadsafe(collect_samples(self._cache), self._loop)
            unread = self._collection.unread = future.result(options.timeout_millis / 1000)
        return [Observation(value, labels) for value, labels in unread.pop(name)]
