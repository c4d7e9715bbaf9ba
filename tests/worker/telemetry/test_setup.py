import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.resources import Resource
from temporalio.service import RPCError, RPCStatusCode
from typer.testing import CliRunner

from poolkeeper.activities.metrics import COUNTERS, DRAIN
from poolkeeper.cli.main import app
from poolkeeper.worker.settings import StartupError
from poolkeeper.worker.signals.search_attributes import find_search_attributes
from poolkeeper.worker.telemetry import exporter
from poolkeeper.worker.telemetry.gauges import GAUGES
from poolkeeper.worker.telemetry.setup import otlp_protocol
from support.telemetry import MONITORING, alerts

ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("env", "traces", "metrics"),
    [
        ({}, None, None),
        ({"OTEL_SERVICE_NAME": "x", "OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None, None),
        (ENDPOINT, "http/protobuf", "http/protobuf"),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_METRICS_PROTOCOL": "grpc"}, "http/protobuf", "grpc"),
        (ENDPOINT | {"OTEL_METRICS_EXPORTER": "prometheus"}, "http/protobuf", None),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, None, None),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:1"}, "http/protobuf", None),
        ({"OTEL_METRICS_EXPORTER": "otlp"}, None, "http/protobuf"),
    ],
)
def test_the_standard_variables_choose_the_exporters(env, traces, metrics):
    assert (otlp_protocol("TRACES", env), otlp_protocol("METRICS", env)) == (traces, metrics)


@pytest.mark.parametrize("name", ["OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_PROTOCOL"])
def test_a_setting_that_cannot_be_honoured_is_refused(name):
    with pytest.raises(StartupError, match=f"{name} takes .* not 'zipkin'"):
        otlp_protocol("TRACES", ENDPOINT | {name: "zipkin"})


@pytest.mark.parametrize("url", ["ui.test", "https://me:canary@ui.test", "https://ui.test?canary"])
def test_a_ui_address_that_could_hold_a_credential_is_refused_unquoted(url):
    result = CliRunner().invoke(app, ["run", f"--temporal-ui-url={url}"])
    assert result.exit_code and "--temporal-ui-url takes" in result.output
    assert "canary" not in result.output


def test_the_operator_starts_with_the_opentelemetry_api_but_no_sdk_or_exporter():
    script = "import sys, poolkeeper.worker.main; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "opentelemetry.trace" in modules
    assert not modules & {"opentelemetry.sdk", "opentelemetry.exporter", "prometheus_client"}


@pytest.mark.parametrize(
    ("status", "kept"),
    [(RPCStatusCode.PERMISSION_DENIED, set()), (RPCStatusCode.UNAVAILABLE, {"PoolkeeperPool"})],
)
async def test_a_denied_query_turns_search_attributes_off_and_an_outage_changes_nothing(
    status, kept
):
    async def count_workflows(*_, **__):
        raise RPCError("no", status, b"")

    cache = SimpleNamespace(search_attributes=frozenset({"PoolkeeperPool"}))
    await find_search_attributes(SimpleNamespace(count_workflows=count_workflows), cache)
    assert cache.search_attributes == kept


async def test_series_follow_any_number_of_pools_and_samples_from_before_the_first_scrape_count(
    monkeypatch,
):
    async def collect_samples(pools):
        empty = {metric.name: [] for metric in (*GAUGES, *COUNTERS)}
        return empty | {"poolkeeper.workers": [(1, {"pool": name}) for name in pools]}

    monkeypatch.setattr(exporter, "collect_samples", collect_samples)
    pools = [f"pool-{n}" for n in range(2100)]
    DRAIN.record(3000)
    source = exporter.MetricsExporter(pools, Resource.get_empty(), ())
    assert (await source.scrape()).count(b"poolkeeper_workers{pool=") == 2100

    pools[:] = ["new"]
    text = (await source.scrape()).decode()
    assert re.findall(r"poolkeeper_workers\{(.*)\}", text) == ['pool="new"']
    assert 'poolkeeper_drain_duration_seconds_bucket{le="3600' in text


def test_each_alert_has_its_runbook_entry():
    runbook = (MONITORING.parents[1] / "docs/operating/runbook.md").read_text()
    assert re.findall(r"^## (\w+)", runbook, re.M) == [rule["alert"] for rule in alerts()]
    for rule in alerts():
        anchor = rule["alert"].lower()
        assert rule["annotations"]["runbook"] == f"docs/operating/runbook.md#{anchor}"
