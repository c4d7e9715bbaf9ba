import math
from dataclasses import replace
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import WorkerStatus
from temporalio.api.worker.v1 import WorkerHeartbeat

from poolkeeper.activities.busy.history import PodHistory
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.seams import Host, Process
from poolkeeper.activities.registries.temporal.heartbeats import processes_of
from poolkeeper.plan.view import Pod
from support.model import START

SERVING = Pod(name="p", uid="p", version="v1", created_at=START, started_at=START)
DRAINING = replace(SERVING, drain_started=START)
DRAINED = Process(busy=False, drained=True)


@pytest.fixture
def history():
    return PodHistory(timedelta(seconds=30))


def test_a_probed_pod_is_drained_after_a_second_of_idle_answers_within_its_drain(history):
    stopped = replace(DRAINING, intake_stopped=True)
    answers = [
        (SERVING, 0, False, False),
        (SERVING, 5, False, False),
        (DRAINING, 6, False, False),
        (stopped, 7, False, False),
        (stopped, 7.5, True, False),
        (stopped, 8, False, False),
        (stopped, 9, False, True),
    ]
    for pod, at, busy, drained in answers:
        history.note_probe(pod, at, jobs=int(busy))
        assert history.report(pod).drained is drained, at
    assert not history.report(replace(stopped, all_exits=1)).drained


def test_a_pod_is_long_idle_after_half_a_minute(history):
    for at, expected in ((0, False), (29, False), (30, True)):
        history.note_probe(SERVING, at, jobs=0)
        assert history.report(SERVING).long_idle is expected


@pytest.mark.parametrize(
    ("found", "at", "missed_for", "state", "drained"),
    [
        ([DRAINED, DRAINED], 1, 60, "Idle", True),
        ([DRAINED, Process(busy=True)], 1, 60, "Busy", False),
        ([DRAINED], 59, 60, "Unknown", False),
        ([DRAINED], 61, 60, "Idle", True),
        ([DRAINED], 10**6, math.inf, "Unknown", False),
        ([], 10**6, 60, "Unknown", False),
    ],
)
def test_a_process_that_falls_silent_is_waited_for(history, found, at, missed_for, state, drained):
    history.note_processes(SERVING, 0, [Process(busy=True)] * 2, "Toy", missed_for)
    history.note_processes(SERVING, 0, [], "Toy", missed_for)
    history.expire()
    history.note_processes(DRAINING, at, found, "Toy", missed_for)
    assert (history.report(DRAINING).state, history.report(DRAINING).drained) == (state, drained)


def test_an_outage_does_not_use_up_the_wait_for_a_silent_process(history):
    history.note_processes(DRAINING, 0, [Process(busy=True)] * 2, "Toy", 60)
    history.note_processes(DRAINING, 1, [DRAINED], "Toy", 60)
    history.note_outage(DRAINING, 2, ExternalError("RegistryUnreachable", "down"), lasts=True)
    for at, drained in ((100, False), (160, False), (161, True)):
        history.note_processes(DRAINING, at, [DRAINED], "Toy", 60)
        assert history.report(DRAINING).drained is drained


def heartbeat(seconds, activities=0, **fields):
    slots = {"current_used_slots": activities}
    at = START + timedelta(seconds=seconds)
    return WorkerHeartbeat(heartbeat_time=at, activity_task_slots_info=slots, **fields)


@pytest.mark.parametrize(
    ("beats", "now", "expected"),
    [
        ([heartbeat(99)], 101, [Process(False)]),
        ([heartbeat(101)], 102, [DRAINED]),
        ([heartbeat(101)], 120, [Process(False)]),
        ([heartbeat(101, 1)], 102, [Process(True)]),
        (
            [heartbeat(101, local_activity_slots_info={"current_used_slots": 1})],
            102,
            [Process(True)],
        ),
        ([heartbeat(101, 1, sdk_name="temporal-python", sdk_version="1.30.2")], 102, []),
        ([heartbeat(101, sdk_name="temporal-python", sdk_version="1.31.0")], 102, [DRAINED]),
        ([heartbeat(101), heartbeat(130)], 131, [DRAINED, DRAINED]),
        ([heartbeat(-5, 1), heartbeat(101, status=WorkerStatus.WORKER_STATUS_SHUTDOWN)], 102, []),
    ],
)
def test_only_a_fresh_heartbeat_from_within_the_drain_shows_a_worker_drained(beats, now, expected):
    host = Host("p", START, drain_started=START + timedelta(seconds=100))
    assert processes_of(host, beats, START + timedelta(seconds=now)) == expected
