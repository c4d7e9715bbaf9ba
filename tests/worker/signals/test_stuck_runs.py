"""Which runs count as stuck, and what is done about them."""

import asyncio
import logging
from types import SimpleNamespace

import pytest
from temporalio.api.enums.v1 import EventType, TimeoutType
from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.api.history.v1 import HistoryEvent
from temporalio.service import RPCError, RPCStatusCode

from poolkeeper.plan.result import Deletion, Plan
from poolkeeper.worker.signals.stuck_runs import Health, StuckRuns, diagnose
from support.model import REF, START, Model
from support.signals import UNAVAILABLE, Workflows
from support.virtual_time import seconds, virtual_time  # noqa: F401

FAILURES = {
    "diverged": (Cause.WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR, ""),
    "raised": (Cause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE, "KeyError"),
    "starved": (Cause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE, "[TMPRL1101]"),
    "raced": (Cause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND, ""),
}


def event(number, entry):
    what, _, second = entry.partition("@")
    created = HistoryEvent(event_id=number, event_time={"seconds": int(second or 0)})
    if what in FAILURES:
        failed = created.workflow_task_failed_event_attributes
        failed.cause, failed.failure.message = FAILURES[what]
        what = "failed"
    if what == "overran":
        timed_out = created.workflow_task_timed_out_event_attributes
        timed_out.timeout_type, what = TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE, "timed_out"
    created.event_type = EventType.Value(f"EVENT_TYPE_WORKFLOW_TASK_{what.upper()}")
    return created


def newest_first(tasks):
    return [event(number, entry) for number, entry in enumerate(tasks.split(), 1)][::-1]


@pytest.mark.parametrize(
    ("tasks", "health"),
    [
        ("completed scheduled", Health.HEALTHY),
        ("completed timed_out@10 timed_out@900", Health.HEALTHY),
        ("completed starved@10 starved@900", Health.HEALTHY),
        ("completed raced@10 raced@900", Health.HEALTHY),
        ("diverged@10 diverged@900 completed scheduled", Health.HEALTHY),
        ("completed diverged@10 timed_out@900", Health.SUSPECT),
        ("completed diverged@10 diverged@11", Health.SUSPECT),
        ("completed diverged@10 timed_out@20 diverged@20", Health.STUCK),
        ("completed raised@10 raised@20", Health.STUCK),
        ("completed overran", Health.HEALTHY),
        ("completed overran overran", Health.SUSPECT),
        ("completed overran@10 overran@20 overran@30 overran@40", Health.SUSPECT),
        ("completed overran@10 overran@900", Health.SUSPECT),
        ("completed overran@10 overran@20 overran@100", Health.STUCK),
        ("scheduled overran@10 overran@20 overran@100", Health.SUSPECT),
        ("scheduled raised@10 raised@20", Health.SUSPECT),
        ("scheduled raised@10 raised@900", Health.STUCK),
    ],
)
def test_only_repeated_workflow_bugs_and_timeouts_count_against_a_run(tasks, health):
    assert diagnose(newest_first(tasks)) is health


class Runs(Workflows):
    """Every workflow has one run with the given tasks, until that run is terminated."""

    def __init__(self, tasks, check_error=None):
        super().__init__()
        self.tasks, self.check_error, self.checks, self.terminated = tasks, check_error, [], []

    async def run_with_pending_task(self, workflow_id):
        self.checks.append(round(seconds()))
        if self.check_error:
            raise self.check_error
        return None if self.terminated else "run-1"

    async def newest_events(self, workflow_id, run_id):
        return newest_first(self.tasks)

    async def terminate(self, workflow_id, run_id, reason):
        self.terminated.append((workflow_id, run_id))


async def check(runs, *plans, until):
    stuck_runs = StuckRuns(runs, SimpleNamespace(cached=lambda _: Model().view(pool=None)))
    for plan in plans or [Model().plan()]:
        stuck_runs.note_plan(REF, plan)
    while seconds() < until:
        await asyncio.sleep(1)
        await stuck_runs.check_due_runs()
    return [what for _, _, what in runs.calls]


async def test_a_healthy_run_with_work_is_checked_with_back_off_and_never_signalled():
    runs = Runs("completed scheduled")
    assert await check(runs, until=200) == []
    assert runs.checks == [3, 9, 21, 45, 93, 153]


async def test_a_run_whose_work_is_done_is_checked_one_last_time():
    await check(runs := Runs("completed scheduled"), Model().plan(), Plan(START), until=100)
    assert runs.checks == [3]


async def test_a_suspect_run_is_signalled_and_checked_again_soon():
    runs = Runs("completed diverged@10")
    assert await check(runs, until=10) == ["a workflow task has failed"] * 3
    assert (runs.checks, runs.terminated) == ([3, 6, 9], [])


async def test_a_stuck_run_is_terminated_and_its_successor_started(caplog):
    runs = Runs("completed raised@10 raised@20")
    assert await check(runs, until=10) == ["a workflow task has failed"]
    assert runs.terminated == [(REF.workflow_id, "run-1")] and "a new run replaces" in caplog.text


async def test_a_stuck_deletion_workflow_is_replaced_too():
    runs = Runs("completed raised@10 raised@20")
    plan = Plan(START, deletions=[Deletion("Workers", "jobs", "a record", "no answer", "registry")])
    assert await check(runs, plan, until=10) == ["wake registry"]
    assert runs.terminated == [(REF.deletion_id("registry"), "run-1")]


@pytest.mark.parametrize(
    ("error", "level"),
    [
        (UNAVAILABLE, "DEBUG"),
        (RPCError("denied", RPCStatusCode.PERMISSION_DENIED, b""), "WARNING"),
        (KeyError(), "ERROR"),
    ],
)
async def test_a_check_that_fails_is_logged_and_backs_off_and_replaces_nothing(
    error, level, caplog
):
    caplog.set_level(logging.DEBUG, "poolkeeper")
    runs = Runs("completed raised@10 raised@20", error)
    assert await check(runs, until=25) == []
    assert (runs.checks, runs.terminated) == ([3, 9, 21], [])
    assert [record.levelname for record in caplog.records] == [level] * 3
