"""The workflow that manages one pool, from its creation to the end of its cleanup.

The workflow needs no state that Kubernetes lacks, because every run begins by observing the pool.
Continuing as new, a termination and a wiped Temporal database therefore lose only history.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.common import RetryPolicy, SearchAttributeKey
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

with workflow.unsafe.imports_passed_through():
    from poolkeeper.api.names import PoolRef
    from poolkeeper.plan.follow_on import activity_of
    from poolkeeper.plan.payloads import (
        Batch,
        BatchInput,
        BatchResult,
        Done,
        ObserveInput,
        ObserveResult,
        PlanSummary,
    )
    from poolkeeper.plan.status.markdown import moment, page, plain, section
    from poolkeeper.workflows.decisions import RecentDecisions
    from poolkeeper.workflows.lanes import Lanes
    from poolkeeper.workflows.timeouts import TASK_TIMEOUT
    from poolkeeper.workflows.timer import SHORTEST, Timer

TRACES_MEMO = "traces"
"""The trace of a start that comes without a signal."""

# An old run continues as new, so that a later release can drop the code that replays it.
_LONGEST_RUN = timedelta(days=1)
# The SDK keeps about 600 bytes for each event of a run, so long runs in a large fleet add up.
_LONG_HISTORY, _LONG_HISTORY_UNFUSED = 400, 1000
# Past this length, no batch starts until the lanes are empty and the run has continued as new.
_LONGEST_HISTORY = 8000
_AFTER_FAILED_OBSERVATION = timedelta(seconds=30)
_MOST_LINKS = 8
# Earlier releases recorded a bare PlanSummary, and their runs must still replay.
_OBSERVED: Any = ObserveResult | PlanSummary
_PERFORMED: Any = int | BatchResult

# After a few attempts the pool is planned again, because the batch may no longer be needed.
_RETRIES = RetryPolicy(initial_interval=timedelta(milliseconds=250), maximum_attempts=3)
_ONE_ATTEMPT = RetryPolicy(maximum_attempts=1)
_LOCAL_TIMEOUT = timedelta(seconds=30)


@dataclass(frozen=True)
class State:
    """The result of the query `state`."""

    passes: int
    last_reason: str
    running: list[Batch]
    planned: list[Batch]
    wake_at: datetime | None


@workflow.defn
class WorkerPoolWorkflow:
    @workflow.init
    def __init__(self, pool: PoolRef) -> None:
        self.pool = pool
        self._lanes = Lanes()
        self._plan = PlanSummary()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._stale, self._signalled = True, False
        self._returned: ObserveResult | None = None
        self._planned_at: datetime | None = None
        self._timer = Timer(self._mark_stale)
        self._is_fused = False
        self._passes = 0
        self._last_reason = ""
        self._decisions = RecentDecisions()
        # Each pass of the loop has its own trace, which links to the traces that caused the pass.
        self._trace = ""
        self._signalled_by: list[str] = workflow.memo_value(TRACES_MEMO, [], type_hint=list[str])
        self._follows: list[str] = []

    @workflow.run
    async def run(self, pool: PoolRef) -> None:
        # A run of release 0.1.0 observes after every activity, and starts a timer for every wait.
        self._is_fused = workflow.patched("fused-activities")
        while True:
            returned, self._returned = self._returned, None
            # A plan that arrived during the last observation may be older than that observation.
            is_usable = returned and not self._stale and self._is_newest(returned)
            self._adopt(returned if returned and is_usable else await self._observe())
            idle = not self._lanes.running
            if idle and self._plan.finished and not self._stale:
                return
            if idle and self._passes > 1 and self._must_continue():
                self._continue_as_new()
            if workflow.info().get_current_history_length() < _LONGEST_HISTORY:
                self._start_batches()
            has_waited = await self._wait()
            if has_waited and self._should_continue_early():
                self._continue_as_new()

    @workflow.signal(description="Observe the pool again. Always safe to send.")
    def reconcile(self, reason: str = "", trace: str = "") -> None:
        """The reason is only for people who read the history."""
        self._stale = self._signalled = True
        self._last_reason = reason[:200]
        if trace and len(self._signalled_by) < _MOST_LINKS:
            self._signalled_by.append(trace)

    @workflow.query(description="What is running, what is planned, and the next deadline.")
    def state(self) -> State:
        running = list(self._lanes.running.values())
        plan = self._plan
        return State(self._passes, self._last_reason, running, plan.batches, plan.wake_at)

    def _continue_as_new(self) -> NoReturn:
        workflow.continue_as_new(self.pool, memo=self._decisions.memo(), task_timeout=TASK_TIMEOUT)

    def _mark_stale(self) -> None:
        self._stale = True

    async def _observe(self) -> ObserveResult:
        self._stale = self._signalled = False
        traces = self._signalled_by, self._follows
        lanes = list(self._lanes.running), self._lanes.tried()
        request = ObserveInput(self.pool, _attributes(), *traces, *lanes, self._is_ending())
        self._signalled_by, self._follows = [], []
        try:
            result: ObserveResult | PlanSummary = await workflow.execute_local_activity(
                "observe",
                request,
                result_type=_OBSERVED,
                start_to_close_timeout=_LOCAL_TIMEOUT,
                retry_policy=_ONE_ATTEMPT,
                summary="observe the pool",
            )
        except (ActivityError, ApplicationError) as error:
            if is_cancelled_exception(error):
                raise
            again = workflow.now() + _AFTER_FAILED_OBSERVATION
            result = PlanSummary(wake_at=again, wake_for="a retry of the failed observation")
        return ObserveResult(result) if isinstance(result, PlanSummary) else result

    def _adopt(self, result: ObserveResult) -> None:
        self._passes += 1
        self._plan, self._trace, self._planned_at = result.agenda, result.trace, result.at
        self._set_details()
        if changed := sorted(result.attributes.items() - _attributes().items()):
            workflow.upsert_search_attributes(
                [SearchAttributeKey.for_keyword(name).value_set(value) for name, value in changed]
            )

    def _start_batches(self) -> None:
        batches = self._plan.batches
        if not self._is_fused:
            # During an upgrade, a replica of release 0.1.0 may have to replay this run again.
            batches = [replace(batch, is_urgent=False, begins_locally=False) for batch in batches]
        for batch in self._lanes.admit(batches, workflow.now()):
            self._tasks[batch.lane] = asyncio.create_task(self._perform(batch, self._trace))

    async def _perform(self, batch: Batch, trace: str) -> None:
        name, request = batch.action, BatchInput(self.pool, batch.lane, trace)
        if self._is_fused:
            name, returns_plan = activity_of(batch), not self._is_ending()
            request = replace(
                request, batch=batch, returns_plan=returns_plan, tried=self._lanes.tried()
            )
        if batch.begins_locally:
            request = replace(request, steps_done=await _begin_drain(request, batch))
        result: int | BatchResult = 0
        # The next plan has the steps that a failed batch left, and the status has its error.
        with suppress(ActivityError):
            result = await workflow.execute_activity(
                name,
                request,
                result_type=_PERFORMED,
                start_to_close_timeout=timedelta(minutes=2),
                heartbeat_timeout=TASK_TIMEOUT,
                retry_policy=_RETRIES,
                summary=batch.description or batch.summary,
            )
        self._lanes.finish(batch, workflow.now())
        self._decisions.note(
            result.done if isinstance(result, BatchResult) else [Done.of(batch)] * bool(result)
        )
        if isinstance(result, BatchResult) and self._is_newest(result.next):
            self._returned = result.next
        else:
            self._stale = True
            self._follows += [trace] if trace else []

    def _is_newest(self, result: ObserveResult) -> bool:
        """Activities in different lanes may end in another order than they planned in."""
        latest = self._returned.at if self._returned else self._planned_at
        return bool(latest and result.at and latest <= result.at)

    async def _wait(self) -> bool:
        """Wait for a signal, a finished batch or a timer. A settled pool has no timer.

        Return False if no wait was needed, so that this is still the workflow task that observed.
        """
        plan = self._plan
        deadline = (plan.wake_at, f"wait for {plan.wake_for}") if plan.wake_at else None
        timer = min(filter(None, (deadline, self._lanes.next_retry())), default=None)
        self._set_details(timer)
        if self._stale or self._returned:
            return False
        if not self._is_fused:
            at, summary = timer or (None, None)
            timeout = None if at is None else max(at - workflow.now(), SHORTEST)
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self._stale, timeout=timeout, timeout_summary=summary
                )
            return True
        if timer:
            self._timer.set(*timer)
        elif not (plan.is_progressing or self._lanes.running):
            self._timer.cancel()
        await workflow.wait_condition(lambda: self._stale or self._returned is not None)
        return True

    def _set_details(self, timer: tuple[datetime, str] | None = None) -> None:
        """The Temporal UI reads the details with a query, so setting them adds no history.
        `LiveSummary` puts the pool's state before them."""
        doing = [plain(b.description or b.summary) for b in self._lanes.running.values()]
        timers = [f"{plain(timer[1])}, until {moment(timer[0])}"] if timer else []
        workflow.set_current_details(
            page(section("Doing", doing), section("Timer", timers), self._decisions.markdown())
        )

    def _should_continue_early(self) -> bool:
        """Whether to continue as new before the next observation.

        A signal that arrives during a run's last task fails that task and forces a full replay. So
        the last task must not wait for `observe`, and must not follow a signal, because another
        replica's signal may be close behind.
        """
        is_quiet = not (self._lanes.running or self._signalled or self._returned)
        return self._is_ending() and is_quiet and workflow.patched("short-runs")

    def _is_ending(self) -> bool:
        longest = _LONG_HISTORY if self._is_fused else _LONG_HISTORY_UNFUSED
        return workflow.info().get_current_history_length() >= longest or _is_old()

    def _must_continue(self) -> bool:
        info = workflow.info()
        return (
            info.is_continue_as_new_suggested()
            or info.get_current_history_length() >= _LONGEST_HISTORY
            or (_is_old() and not workflow.patched("short-runs"))
        )


async def _begin_drain(request: BatchInput, batch: Batch) -> int:
    """If this fails, the batch's own activity does its work."""
    with suppress(ActivityError, ApplicationError):
        steps: int = await workflow.execute_local_activity(
            "begin_drain",
            request,
            result_type=int,
            start_to_close_timeout=_LOCAL_TIMEOUT,
            retry_policy=_ONE_ATTEMPT,
            summary=batch.description or batch.summary,
        )
        return steps
    return 0


def _attributes() -> dict[str, str]:
    return {key.name: str(value) for key, value in workflow.info().typed_search_attributes}


def _is_old() -> bool:
    return workflow.now() - workflow.info().start_time >= _LONGEST_RUN
