"""Which runs are taken to be stuck."""

import pytest
from temporalio.api.enums.v1 import EventType, TimeoutType
from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.api.history.v1 import HistoryEvent

from poolkeeper.worker.signals.stuck_runs import Health, diagnose

FAILURES = {
    "diverged": (Cause.WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR, ""),
    "raised": (Cause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE, "KeyError"),
    "starved": (Cause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE, "[TMPRL1101]"),
    "raced": (Cause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND, ""),
}


def event(number, entry):
    what, _, second = entry.partition("@")
    made = HistoryEvent(event_id=number, event_time={"seconds": int(second or 0)})
    if what in FAILURES:
        failed = made.workflow_task_failed_event_attributes
        failed.cause, failed.failure.message = FAILURES[what]
        what = "failed"
    if what == "overran":
        timed_out = made.workflow_task_timed_out_event_attributes
        timed_out.timeout_type, what = TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE, "timed_out"
    made.event_type = EventType.Value(f"EVENT_TYPE_WORKFLOW_TASK_{what.upper()}")
    return made


@pytest.mark.parametrize(
    ("tasks", "health"),
    [
        ("completed scheduled", Health.WELL),
        ("completed timed_out@10 timed_out@900", Health.WELL),
        ("completed starved@10 starved@900", Health.WELL),
        ("completed raced@10 raced@900", Health.WELL),
        ("diverged@10 diverged@900 completed scheduled", Health.WELL),
        ("completed diverged@10 timed_out@900", Health.IN_DOUBT),
        ("completed diverged@10 diverged@11", Health.IN_DOUBT),
        ("completed diverged@10 timed_out@20 diverged@20", Health.STUCK),
        ("completed raised@10 raised@20", Health.STUCK),
        ("completed overran", Health.WELL),
        ("completed overran overran", Health.IN_DOUBT),
        ("completed overran@10 overran@20 overran@30 overran@40", Health.IN_DOUBT),
        ("completed overran@10 overran@900", Health.IN_DOUBT),
        ("completed overran@10 overran@20 overran@100", Health.STUCK),
        ("scheduled overran@10 overran@20 overran@100", Health.IN_DOUBT),
        ("scheduled raised@10 raised@20", Health.IN_DOUBT),
        ("scheduled raised@10 raised@900", Health.STUCK),
    ],
)
def test_only_repeated_failures_of_its_own_count_against_a_run(tasks, health):
    events = [event(number, entry) for number, entry in enumerate(tasks.split(), 1)]
    assert diagnose(events[::-1]) is health
