from dataclasses import replace

import pytest

from poolkeeper.api.pool import PoolSpec
from poolkeeper.api.status import Binding, BusyState, BusyStatus, PoolStatus
from poolkeeper.plan.busy.check import check_pod
from poolkeeper.plan.busy.reports import NO_ANSWER, NOT_LISTED, NOT_LISTENING, Report, SourceKind
from poolkeeper.plan.view import Pod, Pool, View
from support.model import START
from support.model.pool import REF
from support.pools import template

BUSY, IDLE = Report(BusyState.BUSY), Report(BusyState.IDLE)
DRAINED = Report(BusyState.IDLE, drained=True)
UNLISTED, SILENT = (Report(BusyState.UNKNOWN, reason=r) for r in (NOT_LISTED, NO_ANSWER))
OVERDUE = replace(UNLISTED, overdue=True)
DOWN = Report(BusyState.UNKNOWN, reason="RegistryUnreachable")
PROBE, HOOK = {"busyProbe": {"port": 80}}, {"stopIntake": {"port": 80}}
DRAINING = Pod(
    name="p",
    uid="p",
    version="v1",
    created_at=START,
    started_at=START,
    running_since=START,
    drain_started=START,
)


def check(system, drain, registry=None, probe=None, pod=DRAINING, answered=(), **spec):
    spec |= {"registryRef": {"name": "r"}} if system else {}
    spec = PoolSpec.model_validate({"template": template(), "drain": drain, **spec})
    binding = Binding(type=system) if system else None
    status = PoolStatus(registry=binding, busy=BusyStatus(answered=answered))
    pool = Pool(name="crew", uid="crew", generation=1, spec=spec, status=status)
    given = {(SourceKind.REGISTRY, "p"): registry, (SourceKind.PROBE, "p"): probe}
    view = View(REF, pool, {}, {}, reports={key: r for key, r in given.items() if r})
    return check_pod(view, pool, pod)


@pytest.mark.parametrize(
    ("system", "drain", "registry", "probe", "state", "drained"),
    [
        ("celery", {}, None, None, None, False),
        ("celery", {}, BUSY, None, "Busy", False),
        ("celery", {}, IDLE, None, "Idle", False),
        ("celery", {}, DRAINED, None, "Idle", True),
        ("celery", {}, DOWN, None, "Unknown", False),
        ("celery", {}, OVERDUE, None, "Unknown", False),
        ("celery", PROBE, DRAINED, None, None, False),
        ("celery", PROBE, DRAINED, BUSY, "Busy", False),
        ("celery", PROBE, DRAINED, SILENT, "Unknown", False),
        ("celery", PROBE, DOWN, DRAINED, "Unknown", False),
        ("celery", PROBE, DOWN, BUSY, "Busy", False),
        ("celery", PROBE, DRAINED, DRAINED, "Idle", True),
        ("celery", HOOK, DRAINED, None, "Idle", False),
        (None, PROBE, None, DRAINED, "Idle", True),
        (None, HOOK, None, None, "Idle", False),
        # A probe is fresher than a heartbeat, so only a busy heartbeat counts beside one.
        ("temporal", PROBE, UNLISTED, DRAINED, "Idle", True),
        ("temporal", PROBE, IDLE, DRAINED, "Idle", True),
        ("temporal", PROBE, BUSY, DRAINED, "Busy", False),
        ("temporal", PROBE, DRAINED, SILENT, "Unknown", False),
    ],
)
def test_a_worker_is_busy_if_any_source_says_so(system, drain, registry, probe, state, drained):
    found = check(system, drain, registry, probe)
    assert (found.state, found.drained) == (state, drained)


@pytest.mark.parametrize(
    ("report", "drain", "options", "drained"),
    [
        (UNLISTED, {}, {}, False),
        (OVERDUE, {}, {}, True),
        (OVERDUE, {}, {"answered": ["registry/v1"]}, False),
        (OVERDUE, {}, {"answered": ["registry/v2"]}, True),
        (OVERDUE, {"protectBusy": True}, {}, False),
        (OVERDUE, {}, {"autoscale": {"queues": ["a"]}}, False),
        (OVERDUE, {}, {"temporal": {"versioning": False}}, False),
    ],
)
def test_only_a_version_that_never_had_heartbeats_does_without(report, drain, options, drained):
    assert check("temporal", drain, report, **options).drained is drained


@pytest.mark.parametrize(
    ("changes", "report", "drained"),
    [
        ({"started_at": None, "running_since": None}, None, True),
        ({"running_since": None}, UNLISTED, True),
        ({"running_since": None}, SILENT, True),
        ({"running_since": None}, None, False),
        ({"running_since": None}, DOWN, False),
        ({"running_since": None}, BUSY, False),
    ],
)
def test_a_pod_that_provably_runs_nothing_is_not_waited_for(changes, report, drained):
    assert check("celery", HOOK, report, pod=replace(DRAINING, **changes)).drained is drained


@pytest.mark.parametrize(
    ("drain", "changes", "reason", "drained"),
    [
        (PROBE, {"running_since": None}, NOT_LISTENING, True),
        (PROBE, {"running_since": None}, NO_ANSWER, False),
        (PROBE, {"running_since": None}, "InvalidReply", False),
        (PROBE, {}, NOT_LISTENING, False),
        (PROBE, {"down_ports": {80}}, "InvalidReply", True),
        (PROBE, {"down_ports": {81}}, NO_ANSWER, False),
        (HOOK, {"down_ports": {80}}, "", True),
        (HOOK, {"running_since": None}, "", False),
    ],
)
def test_a_sidecar_is_not_waited_for_if_the_workers_own_container_is_down(
    drain, changes, reason, drained
):
    report, pod = Report(BusyState.UNKNOWN, reason=reason), replace(DRAINING, **changes)
    assert check(None, drain, probe=report, pod=pod).drained is drained


def test_the_endpoint_is_called_until_it_has_answered_and_only_in_a_drain():
    assert check(None, HOOK).stops == (SourceKind.PROBE,)
    assert check(None, HOOK, pod=replace(DRAINING, drain_started=None)).stops == ()
    told = check(None, HOOK, pod=replace(DRAINING, intake_stopped=True))
    assert (told.stops, told.drained) == ((), True)


def test_a_pool_without_a_probe_or_a_broker_asks_nothing():
    assert check(None, {}) is None
    assert check("redis", {}) is None
