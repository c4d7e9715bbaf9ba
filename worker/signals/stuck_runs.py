"""Replacing a run that can no longer make progress, as when it does not replay after an upgrade.

A run holds nothing that Kubernetes does not, so its successor loses only history. The evidence is
in that history, so every replica comes to the same verdict, about one run and never its successor.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from itertools import takewhile
from typing import NoReturn

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, TimeoutType
from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.api.names import PoolRef, task_queue
from poolkeeper.plan.result import BatchInput, Plan
from poolkeeper.plan.steps import STATUS_LANE
from poolkeeper.worker.signals.deletion_starter import DeletionStarter
from poolkeeper.workflows.pool import WorkerPoolWorkflow

log = logging.getLogger(__name__)

_TIMEOUT = timedelta(seconds=2)
_FIRST_CHECK, _LAST_CHECK = 3.0, 60.0
_EVENTS_READ = 500
_MOST_OVERRUNS = 3
# A frozen replica swallows a task for each of its open polls, and then the others carry on.
_OVERRUNNING_FOR = timedelta(seconds=90)
_FAILING_FOR = timedelta(seconds=5)
# Its successor would most likely fail alike, so there is no hurry.
_FAILING_FROM_THE_START_FOR = timedelta(minutes=5)
# Temporal fails a task for these in the ordinary course of things.
_ROUTINE = (
    Cause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_RESET_STICKY_TASK_QUEUE,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_FAILOVER_CLOSE_COMMAND,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW,
)
# The SDK's "potential deadlock", which is what a process that is short of CPU reports.
_STARVED = "TMPRL1101"


class Health(Enum):
    WELL = auto()
    """Waiting, working, or waiting for a worker."""
    IN_DOUBT = auto()
    STUCK = auto()


def diagnose(newest_first: Sequence[HistoryEvent]) -> Health:
    """For a run with a task outstanding."""
    completed = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    since = list(takewhile(lambda event: event.event_type != completed, newest_first))
    failed = [event.event_time.ToDatetime() for event in since if _is_its_own_failure(event)]
    # A task that overruns costs the run its place in the cache, so the next must replay it first.
    # Where that alone takes too long there is no end to it, but a successor has nothing to replay.
    overruns = [event.event_time.ToDatetime() for event in since if _is_an_overrun(event)]
    endless = len(overruns) >= _MOST_OVERRUNS and overruns[0] - overruns[-1] >= _OVERRUNNING_FOR
    if endless and since[-1].event_id > 1:
        return Health.STUCK
    if not failed:
        return Health.IN_DOUBT if len(overruns) > 1 else Health.WELL
    patience = _FAILING_FROM_THE_START_FOR if since[-1].event_id == 1 else _FAILING_FOR
    return Health.STUCK if failed[0] - failed[-1] >= patience else Health.IN_DOUBT


def _is_an_overrun(event: HistoryEvent) -> bool:
    timed_out = event.workflow_task_timed_out_event_attributes
    return timed_out.timeout_type == TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE


def _is_its_own_failure(event: HistoryEvent) -> bool:
    if event.event_type != EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED:
        return False
    failed = event.workflow_task_failed_event_attributes
    return failed.cause not in _ROUTINE and _STARVED not in failed.failure.message


@dataclass
class _Check:
    due: float
    delay: float = _FIRST_CHECK


class StuckRuns:
    """Looks only at workflows that have lately had work. A look adds nothing to a history."""

    def __init__(self, temporal: Client, world: Cache) -> None:
        self._temporal, self._world = temporal, world
        # A lane stands for the workflow that pays the debts there, and None for the pool's own.
        self._checks: dict[tuple[PoolRef, str | None], _Check] = {}
        self._awaited: dict[PoolRef, set[str | None]] = {}

    def attend(self, ref: PoolRef, plan: Plan) -> None:
        lanes = {debt.lane for debt in plan.deletions if debt.lane} | (
            {None} if plan.steps else set()
        )
        self._awaited.pop(ref, None)
        for lane in lanes:
            self._awaited.setdefault(ref, set()).add(lane)
            self._checks.setdefault((ref, lane), _Check(time.monotonic() + _FIRST_CHECK))

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(1)
            for (ref, lane), check in list(self._checks.items()):
                if check.due > time.monotonic():
                    continue
                try:
                    well = await self._check(ref, lane)
                except RPCError as error:  # It has ended, or Temporal is down.
                    refused = error.status == RPCStatusCode.PERMISSION_DENIED
                    level = logging.WARNING if refused else logging.DEBUG
                    log.log(level, "%s: cannot check on its workflow: %s", ref, error)
                    well = True
                except Exception:
                    log.exception("%s: cannot check on its workflow", ref)
                    well = True
                check.delay = min(check.delay * 2, _LAST_CHECK) if well else _FIRST_CHECK
                check.due = time.monotonic() + check.delay
                if well and lane not in self._awaited.get(ref, ()):
                    del self._checks[ref, lane]

    async def _check(self, ref: PoolRef, lane: str | None) -> bool:
        workflow_id = ref.deletion_id(lane) if lane else ref.workflow_id
        run = await self._temporal.get_workflow_handle(workflow_id).describe(rpc_timeout=_TIMEOUT)
        if run.close_time or not run.raw_description.HasField("pending_workflow_task"):
            return True
        health = diagnose(await self._latest_events(workflow_id, run.run_id))
        if health is Health.STUCK:
            handle = self._temporal.get_workflow_handle(workflow_id, run_id=run.run_id)
            await handle.terminate(reason="its workflow task keeps failing", rpc_timeout=_TIMEOUT)
            what = "Its workflow task kept failing, so a new run replaces"
            turn = BatchContext(self._world, BatchInput(ref, STATUS_LANE))
            await turn.record_event(
                "RunReplaced", what, [f"{workflow_id} ({run.run_id})"], warning=True
            )
        elif health is Health.WELL:
            return True
        await self._signal(ref, lane)
        return False

    async def _latest_events(self, workflow_id: str, run_id: str) -> Sequence[HistoryEvent]:
        request = GetWorkflowExecutionHistoryReverseRequest(
            namespace=self._temporal.namespace,
            execution=WorkflowExecution(workflow_id=workflow_id, run_id=run_id),
            maximum_page_size=_EVENTS_READ,
        )
        service = self._temporal.workflow_service
        reply = await service.get_workflow_execution_history_reverse(request, timeout=_TIMEOUT)
        return reply.history.events

    async def _signal(self, ref: PoolRef, lane: str | None) -> None:
        """Starts the successor. And Temporal records a repeated failure only after a new event."""
        if lane:
            await DeletionStarter(self._temporal, self._world, ref).attend({lane: ""})
            return
        await self._temporal.start_workflow(
            WorkerPoolWorkflow.run,
            ref,
            id=ref.workflow_id,
            task_queue=task_queue(ref.installation),
            start_signal="reconcile",
            start_signal_args=["a workflow task has failed"],
            rpc_timeout=_TIMEOUT,
        )
