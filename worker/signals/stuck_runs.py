"""Replacing a run that cannot make progress, such as one that does not replay after an upgrade.

A run holds no state that Kubernetes lacks, so replacing it loses only history. The diagnosis comes
from that history, so all replicas agree on it, and none terminates the run's successor by mistake.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from itertools import takewhile

from temporalio.api.enums.v1 import EventType, TimeoutType
from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.api.history.v1 import HistoryEvent
from temporalio.service import RPCError, RPCStatusCode

from poolkeeper.activities import clock
from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.backoff import Backoff
from poolkeeper.plan.payloads import BatchInput
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import STATUS_LANE
from poolkeeper.worker.signals.workflow_client import WorkflowClient

log = logging.getLogger(__name__)

_CHECKS = Backoff(first=3, longest=60)
# A frozen replica takes one task for each of its open polls, and then other replicas take over.
_MOST_TIMEOUTS, _TIMING_OUT_FOR = 3, timedelta(seconds=90)
_FAILING_FOR = timedelta(seconds=5)
# If a run has never completed a task, its successor would probably fail in the same way.
_FAILING_FROM_THE_START_FOR = timedelta(minutes=5)
_ROUTINE_CAUSES = (
    Cause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_RESET_STICKY_TASK_QUEUE,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_FAILOVER_CLOSE_COMMAND,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW,
)
# The SDK's "potential deadlock" error, which a process reports when it is short of CPU.
_CPU_STARVED = "TMPRL1101"


class Health(Enum):
    HEALTHY = auto()
    SUSPECT = auto()
    STUCK = auto()


def diagnose(newest_first: Sequence[HistoryEvent]) -> Health:
    """Judge a run that has a workflow task outstanding, by the events since its last good task."""
    completed = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    since = list(takewhile(lambda event: event.event_type != completed, newest_first))
    failures = [event.event_time.ToDatetime() for event in since if _is_workflow_bug(event)]
    # A timeout evicts the run from the SDK's cache, so the next task must replay the history. If
    # the replay alone times out, the run never recovers. A successor has nothing to replay.
    timeouts = [event.event_time.ToDatetime() for event in since if _is_timeout(event)]
    endless = len(timeouts) >= _MOST_TIMEOUTS and timeouts[0] - timeouts[-1] >= _TIMING_OUT_FOR
    if endless and since[-1].event_id > 1:
        return Health.STUCK
    if not failures:
        return Health.SUSPECT if len(timeouts) > 1 else Health.HEALTHY
    limit = _FAILING_FROM_THE_START_FOR if since[-1].event_id == 1 else _FAILING_FOR
    return Health.STUCK if failures[0] - failures[-1] >= limit else Health.SUSPECT


def _is_timeout(event: HistoryEvent) -> bool:
    timed_out = event.workflow_task_timed_out_event_attributes
    return timed_out.timeout_type == TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE


def _is_workflow_bug(event: HistoryEvent) -> bool:
    if event.event_type != EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED:
        return False
    failed = event.workflow_task_failed_event_attributes
    return failed.cause not in _ROUTINE_CAUSES and _CPU_STARVED not in failed.failure.message


@dataclass
class _Check:
    due: float
    attempts: int = 0


class StuckRuns:
    """Checks only the workflows that have had work recently. A check adds no history event."""

    def __init__(self, workflows: WorkflowClient, cache: Cache) -> None:
        self._workflows, self._cache = workflows, cache
        # A lane stands for that lane's deletion workflow, and None for the pool's own workflow.
        self._checks: dict[tuple[PoolRef, str | None], _Check] = {}
        self._with_work: dict[PoolRef, set[str | None]] = {}

    def note_plan(self, ref: PoolRef, plan: Plan) -> None:
        lanes = [deletion.lane for deletion in plan.deletions if deletion.lane]
        self._with_work.pop(ref, None)
        for lane in [*lanes, None] if plan.steps else lanes:
            self._with_work.setdefault(ref, set()).add(lane)
            self._checks.setdefault((ref, lane), _Check(clock.monotonic() + _CHECKS.first))

    async def check_due_runs(self) -> None:
        for (ref, lane), check in list(self._checks.items()):
            if check.due > clock.monotonic():
                continue
            suspect = False
            try:
                suspect = await self._check(ref, lane)
            except RPCError as error:  # Usually the run does not exist, or Temporal is down.
                denied = error.status == RPCStatusCode.PERMISSION_DENIED
                level = logging.WARNING if denied else logging.DEBUG
                log.log(level, "%s: cannot check the pool's workflow: %s", ref, error)
            except Exception:
                log.exception("%s: cannot check the pool's workflow", ref)
            check.attempts = 0 if suspect else check.attempts + 1
            check.due = clock.monotonic() + _CHECKS.delay(check.attempts)
            if not suspect and lane not in self._with_work.get(ref, ()):
                del self._checks[ref, lane]

    async def _check(self, ref: PoolRef, lane: str | None) -> bool:
        """Replace the run if it is stuck. Return whether to check again soon."""
        workflows, workflow_id = self._workflows, ref.deletion_id(lane) if lane else ref.workflow_id
        if (run_id := await workflows.run_with_pending_task(workflow_id)) is None:
            return False
        health = diagnose(await workflows.newest_events(workflow_id, run_id))
        if health is Health.HEALTHY:
            return False
        if health is Health.STUCK:
            await workflows.terminate(workflow_id, run_id, "the workflow task keeps failing")
            what = "A workflow task kept failing, so a new run replaces"
            batch = BatchContext(self._cache, BatchInput(ref, STATUS_LANE))
            await batch.warn("RunReplaced", what, [f"{workflow_id} ({run_id})"])
        # The signal starts a stuck run's successor. A suspect run needs it too, because Temporal
        # records a repeated failure only after a new event.
        if lane:
            await workflows.start_deletion(ref, lane, wake=True)
        else:
            await workflows.reconcile(ref, "a workflow task has failed")
        return True
