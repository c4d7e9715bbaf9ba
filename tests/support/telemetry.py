"""An OTLP collector on loopback, and readers of the operator's metrics and workflows."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from aiohttp import web
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from temporalio.api.sdk.v1 import WorkflowMetadata

MONITORING = Path(__file__).parents[2] / "deploy/monitoring"


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    links: list[str]
    attributes: dict[str, str]
    error: str


class Collector:
    async def __aenter__(self):
        self.bodies, self.spans, self.metrics, self.resource = [], [], set(), {}
        app = web.Application(client_max_size=2**24)
        app.add_routes([web.post("/v1/traces", self._traces), web.post("/v1/metrics", self._meter)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._runner.addresses[0][1]}",
            "OTEL_BSP_SCHEDULE_DELAY": "200",
            "OTEL_METRIC_EXPORT_INTERVAL": "1000",
        }
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def lineage(self, span):
        """The spans from the trace's root down to `span`. All of them must have arrived."""
        if not span.parent:
            return [span]
        parents = [s for s in self.spans if (s.trace, s.id) == (span.trace, span.parent)]
        assert parents, f"{span.name} has lost its parent"
        return [*self.lineage(parents[0]), span]

    async def _traces(self, request):
        self.bodies.append(body := await request.read())
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.resource = _strings(batch.resource.attributes)
            self.spans += [_span(span) for scope in batch.scope_spans for span in scope.spans]
        return web.Response(content_type="application/x-protobuf")

    async def _meter(self, request):
        self.bodies.append(body := await request.read())
        for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            self.metrics |= {m.name for scope in batch.scope_metrics for m in scope.metrics}
        return web.Response(content_type="application/x-protobuf")


def _span(span):
    ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
    links = [link.trace_id.hex() for link in span.links]
    return Span(span.name, *ids, links, _strings(span.attributes), span.status.message)


def _strings(attributes):
    return {attribute.key: attribute.value.string_value for attribute in attributes}


async def scrape(operator):
    status, text = await operator.probe("/metrics")
    assert status == 200, text
    return [s for family in text_string_to_metric_families(text) for s in family.samples]


async def metric(operator, name, **labels):
    """The sum of the matching series, or None if there is none."""
    samples = (s for s in await scrape(operator) if s.name == f"poolkeeper_{name}")
    values = [s.value for s in samples if labels.items() <= s.labels.items()]
    return sum(values) if values else None


def alerts():
    groups = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def queries():
    """Every PromQL expression in the alert rules and the dashboard."""
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    variables = [v["query"] for v in dashboard["templating"]["list"] if v["type"] == "query"]
    return [rule["expr"] for rule in alerts()] + panels + variables


def selectors(query):
    """Each metric that the query names, with the labels that the query matches on."""
    for name, matchers in re.findall(r"(poolkeeper_\w+)(?:\{(.*?)\})?", query):
        yield name, set(re.findall(r"(\w+)[=!]", re.sub(r'"[^"]*"', "", matchers)))


async def failing_activities(workflow):
    """The pending activities whose last attempt has failed."""
    pending = (await workflow.describe()).raw_description.pending_activities
    return [activity for activity in pending if activity.last_failure.message]


async def overview(workflow):
    """The Markdown that the Temporal UI shows."""
    found = await workflow.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    return found.current_details


async def histories(temporal, workflow_id):
    """The histories of the workflow's latest run, and of every run that it continues."""
    found, run = [], None
    while run != "":
        history = await temporal.get_workflow_handle(workflow_id, run_id=run).fetch_history()
        found.insert(0, history)
        started = history.events[0].workflow_execution_started_event_attributes
        run = started.continued_execution_run_id
    return found


def check_with_promtool(folder, series, query, expected):
    """`series` have a value for each minute. `expected` has the query's value, or None, by time."""
    if not shutil.which("promtool"):
        pytest.skip("needs promtool on PATH")
    samples = {
        at: [] if n is None else [{"labels": "{}", "value": n}] for at, n in expected.items()
    }
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": at, "exp_samples": found} for at, found in samples.items()
        ],
    }
    unit_test = {"rule_files": [str(MONITORING / "alerts.yaml")], "tests": [case]}
    (path := folder / "promtool.yaml").write_text(json.dumps(unit_test))
    result = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
