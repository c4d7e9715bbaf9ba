"""The workflow that keeps one pool, from its creation to the end of its cleanup.

It holds nothing that Kubernetes does not: every run begins by observing. So continuing as new, a
termination and a wiped Temporal all lose only history.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy, SearchAttributeKey
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

with workflow.unsafe.imports_passed_through():
    from poolkeeper.api.names import PoolRef, digest
    from poolkeeper.plan.result import Batch, BatchInput, ObserveInput, ObserveResult, PlanSummary
    from poolkeeper.plan.status.overview import with_activity
    from poolkeeper.workflows.lanes import Lanes

# Old runs are retired, so that old code paths can be.
_LONGEST_RUN = timedelta(days=1)
# The SDK keeps about 600 bytes for each event of a run, so long runs in a large fleet add up.
_LONG_HISTORY = 1000
# Past this, no batch starts until the lanes are empty and the run has continued as new.
_LONGEST_HISTORY = 8000
_SHORTEST_TIMER = timedelta(milliseconds=50)
_AFTER_FAILED_OBSERVATION = timedelta(seconds=30)
_MOST_LINKS = 8
# Earlier releases recorded a bare agenda, and their runs must still replay.
_OBSERVED: Any = ObserveResult | PlanSummary

# A few tries, and then the pool is planned again: the batch may no longer be wanted.
_RETRIES = RetryPolicy(initial_interval=timedelta(milliseconds=250), maximum_attempts=3)


@dataclass(frozen=True)
class State:
    """The answer to the query `state`."""

    passes: int
    last_reason: str
    running: list[Batch]
    planned: list[Batch]
    wake_at: datetime | None


@workflow.defn
class WorkerPoolWorkflow:
    @workflow.init
    def __init__(self, pool: PoolRef) -> None:
        self._pool = pool
        self._lanes = Lanes()
        self._agenda = PlanSummary()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._stale, self._signalled = True, False
        self._passes = 0
        self._last_reason = ""
        self._overview = ""
        # Each pass is a trace of its own, which links to whatever brought it about.
        self._trace = ""
        self._signalled_by: list[str] = []
        self._follows: list[str] = []

    @workflow.run
    async def run(self, pool: PoolRef) -> None:
        while True:
            await self._observe()
            idle = not self._lanes.running
            if idle and self._agenda.finished and not self._stale:
                return
            if idle and self._passes > 1 and self._is_overdue():
                workflow.continue_as_new(pool)
            if workflow.info().get_current_history_length() < _LONGEST_HISTORY:
                self._start_batches()
            has_waited = await self._wait()
            if has_waited and self._renews_now():
                workflow.continue_as_new(pool)

    @workflow.signal(description="Look at the pool again. Always safe to send.")
    def reconcile(self, reason: str = "", trace: str = "") -> None:
        """The reason is for people reading the history."""
        self._stale = self._signalled = True
        self._last_reason = reason[:200]
        if trace and len(self._signalled_by) < _MOST_LINKS:
            self._signalled_by.append(trace)

    @workflow.query(description="What is running, what is planned, and the next deadline.")
    def state(self) -> State:
        running = list(self._lanes.running.values())
        agenda = self._agenda
        return State(self._passes, self._last_reason, running, agenda.batches, agenda.wake_at)

    async def _observe(self) -> None:
        self._stale = self._signalled = False
        self._passes += 1
        attributes = {k.name: str(v) for k, v in workflow.info().typed_search_attributes}
        shown = digest(self._overview)
        lanes = list(self._lanes.running), self._lanes.tried()
        look = ObserveInput(
            self._pool, shown, attributes, self._signalled_by, self._follows, *lanes
        )
        self._signalled_by, self._follows = [], []
        try:
            sight: ObserveResult | PlanSummary = await workflow.execute_local_activity(
                "observe",
                look,
                result_type=_OBSERVED,
                start_to_close_timeout=timedelta(seconds=30),
                retry_policy=RetryPolicy(maximum_attempts=1),
                summary="look at the pool",
            )
        except (ActivityError, ApplicationError) as error:
            if is_cancelled_exception(error):
                raise
            again = workflow.now() + _AFTER_FAILED_OBSERVATION
            sight = ObserveResult(
                PlanSummary(wake_at=again, wake_for="another look, as this one failed")
            )
        sight = ObserveResult(sight) if isinstance(sight, PlanSummary) else sight
        self._agenda, self._trace = sight.agenda, sight.trace
        self._overview = sight.overview or self._overview
        self._show()
        if changed := sorted(sight.attributes.items()):
            workflow.upsert_search_attributes(
                [SearchAttributeKey.for_keyword(name).value_set(value) for name, value in changed]
            )

    def _start_batches(self) -> None:
        for batch in self._lanes.admit(self._agenda.batches, workflow.now()):
            self._tasks[batch.lane] = asyncio.create_task(self._perform(batch, self._trace))

    async def _perform(self, batch: Batch, trace: str) -> None:
        # What a failed batch left undone is in the next plan, and its error in the pool's status.
        with suppress(ActivityError):
            await workflow.execute_activity(
                batch.action,
                BatchInput(self._pool, batch.lane, trace),
                start_to_close_timeout=timedelta(minutes=2),
                heartbeat_timeout=timedelta(seconds=10),
                retry_policy=_RETRIES,
                summary=batch.summary,
            )
        self._lanes.release(batch, workflow.now())
        self._stale = True
        if trace:
            self._follows.append(trace)

    async def _wait(self) -> bool:
        """Until a signal, a finished batch or a deadline. At rest there is no timer.

        False if one had come already, so that this is still the task that looked.
        """
        alarms = [
            (self._agenda.wake_at, f"wait for {self._agenda.wake_for}"),
            (self._lanes.next_retry(), f"wait to try again: {self._lanes.next_to_retry()}"),
        ]
        alarm = min(((at, why) for at, why in alarms if at), default=None)
        self._show(alarm)
        at, summary = alarm or (None, None)
        timeout = None if at is None else max(at - workflow.now(), _SHORTEST_TIMER)
        if self._stale:
            return False
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self._stale, timeout=timeout, timeout_summary=summary
            )
        return True

    def _show(self, alarm: tuple[datetime, str] | None = None) -> None:
        """The UI asks for this by a query, so it adds no history."""
        doing = (batch.summary for batch in self._lanes.running.values())
        workflow.set_current_details(with_activity(self._overview, doing, alarm))

    def _renews_now(self) -> bool:
        """Whether to leave the next look to a new run.

        A signal that arrives during a run's last task fails it, and the whole history is replayed.
        So that task is one with no look to wait for, and not one that a signal brought about:
        another replica's may be close behind.
        """
        is_long = workflow.info().get_current_history_length() >= _LONG_HISTORY
        is_quiet = not (self._lanes.running or self._signalled)
        return (is_long or _is_old()) and is_quiet and workflow.patched("short-runs")

    def _is_overdue(self) -> bool:
        info = workflow.info()
        return (
            info.is_continue_as_new_suggested()
            or info.get_current_history_length() >= _LONGEST_HISTORY
            or (_is_old() and not workflow.patched("short-runs"))
        )


def _is_old() -> bool:
    return workflow.now() - workflow.info().start_time >= _LONGEST_RUN
