"""The metrics as OpenTelemetry instruments, for /metrics and for OTLP. Slow to import."""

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
from poolkeeper.activities.metrics import TALLIES, TIMINGS, Tally
from poolkeeper.worker.telemetry.gauges import GAUGES, Gauge, Readings, take_readings

_OBSERVED: Sequence[Gauge | Tally] = (*GAUGES, *TALLIES)
# The SDK would stop at 2,000 series a metric, and count those of deleted pools too.
_UNLIMITED = View(instrument_name="poolkeeper.*", aggregation_cardinality_limit=10**9)


class Meters:
    """Made on the event loop. Collecting happens in other threads, which ask it for readings."""

    def __init__(self, world: Cache, resource: Resource, readers: Sequence[MetricReader]) -> None:
        self._world, self._loop = world, asyncio.get_running_loop()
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
        for tally in TALLIES:
            observe = partial(self._observe, tally.name)
            meter.create_observable_counter(tally.name, [observe], "", tally.description)
        for timing in TIMINGS:
            histogram = meter.create_histogram(
                timing.name,
                "s",
                timing.description,
                explicit_bucket_boundaries_advisory=timing.buckets,
            )
            timing.send_to(histogram.record)

    async def scrape(self) -> bytes:
        return await asyncio.to_thread(generate_latest, self._registry)

    def _observe(self, name: str, options: CallbackOptions) -> list[Observation]:
        # One walk through the cache serves a whole collection, in which each name comes once.
        left: Readings = getattr(self._collection, "left", {})
        if name not in left:
            taking = asyncio.run_coroutine_threadsafe(take_readings(self._world), self._loop)
            readings = taking.result(options.timeout_millis / 1000)
            left = {metric.name: readings[metric.name] for metric in _OBSERVED}
            self._collection.left = left
        return [Observation(value, labels) for value, labels in left.pop(name)]
