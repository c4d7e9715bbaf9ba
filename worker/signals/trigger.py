"""Planning one pool whenever the cache changes, and signalling its workflow if there is work."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass

from temporalio.service import RPCError

from poolkeeper.activities import clock, metrics, tracing
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.deduplication import WorkflowState
from poolkeeper.activities.polling import wait_for_event
from poolkeeper.api.names import PoolRef
from poolkeeper.api.systems.base import Registration
from poolkeeper.plan.fast_path import fast_path
from poolkeeper.plan.payloads import PlanSummary
from poolkeeper.plan.priority import can_wait, is_degraded
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import AddFinalizer
from poolkeeper.plan.view import Pool, View
from poolkeeper.worker.signals.deletion_starter import DeletionStarter
from poolkeeper.worker.signals.fair_queue import FairQueue
from poolkeeper.worker.signals.outage import Outage
from poolkeeper.worker.signals.outage_fallback import OutageFallback
from poolkeeper.worker.signals.requeue import Requeue
from poolkeeper.worker.signals.stuck_runs import StuckRuns
from poolkeeper.worker.signals.takeover import SentSignals, Takeover
from poolkeeper.worker.signals.workflow_client import RPC_TIMEOUT, WorkflowClient
from poolkeeper.worker.telemetry.reaction_time import ReactionTimer

_CONCURRENT_SIGNALS = 32
# The first change is signalled at once. While its workflow works, changes within this time are
# planned together.
_DEBOUNCE_SECONDS = 0.1
# A pool that has yet to register a worker has little that is urgent, so it debounces for longer.
_LONG_DEBOUNCE_SECONDS = 1.0


@dataclass
class Dependencies:
    """What the triggers of all pools share."""

    cache: Cache
    workflows: WorkflowClient
    stuck_runs: StuckRuns
    fallback: OutageFallback
    plan_listeners: Sequence[Callable[[View, Plan], None]]

    def __post_init__(self) -> None:
        self.outage, self.sent = Outage(), SentSignals()
        self.queue = FairQueue(is_paused=self.outage.is_confirmed)
        self.signal_limit = asyncio.Semaphore(_CONCURRENT_SIGNALS)


class PoolTrigger:
    def __init__(self, shared: Dependencies, ref: PoolRef) -> None:
        self._shared, self._cache, self._ref = shared, shared.cache, ref
        self._changed, self._urgent, self._idle = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._timer, self._requeue = ReactionTimer(), Requeue()
        self._takeover = Takeover(shared.sent, ref)
        self._deletions = DeletionStarter(shared.workflows, ref)
        self._fast_path: asyncio.Task[None] | None = None
        self._saw_creation = False

    async def run_until_settled(self) -> None:
        while True:
            view, plan = await self._plan()
            since, cost = self._timer.note_plan(plan), self._cache.planning.cpu_seconds(self._ref)
            admitted, signalled = self._is_admitted(plan), False
            if admitted:
                summary = plan.summary()
                self._shared.stuck_runs.note_plan(self._ref, plan)
                signalled = await self._signal_if_needed(view, summary, since)
            elif self._shared.outage.is_confirmed():
                await self._shared.fallback.report_queued_pool(self._ref, self._shared.outage)
            if not plan.loading:
                await self._deletions.sync(plan.deletion_lanes())
            await self._debounce(view, cost, admitted=admitted, signalled=signalled)
            if not admitted:
                await self._changed.wait()
            elif not await self._await_change_or_timer(plan, summary):
                return

    def note_change(self) -> None:
        self._timer.note_event()
        self._changed.set()

    def note_deletion(self) -> None:
        """Run the fast path beside the main loop, which may be debouncing or making a slow plan."""
        if self._fast_path is None or self._fast_path.done():
            self._fast_path = asyncio.create_task(self._signal_fast_path(), context=Context())
        self._wake()

    def note_idle_workflow(self) -> None:
        if self._ref in self._shared.queue.admitted:
            self._shared.queue.leave(self._ref)
        self._idle.set()
        self._wake()

    def close(self) -> None:
        self._shared.queue.leave(self._ref)
        if self._fast_path:
            self._fast_path.cancel()

    def _wake(self) -> None:
        self._urgent.set()
        self._changed.set()

    async def _plan(self) -> tuple[View, Plan]:
        if self._fast_path:
            await self._fast_path
        self._changed.clear()
        self._urgent.clear()
        self._idle.clear()
        view = self._cache.cached(self._ref)
        plan = await self._cache.planning.recent(view)
        self._saw_creation |= bool(plan.of(AddFinalizer))
        self._takeover.note_plan(view, plan)
        for listener in self._shared.plan_listeners:
            listener(view, plan)
        if plan.finished:
            metrics.drop_series(self._ref)
        return view, plan

    def _is_admitted(self, plan: Plan) -> bool:
        if not plan.steps or self._deferred_until() is not None:
            self._shared.queue.leave(self._ref)
        elif is_degraded(plan):
            self._shared.queue.free_slot(self._ref)
        elif can_wait(plan):
            return self._shared.queue.request(self._ref, self._wake)
        return True

    def _deferred_until(self) -> float | None:
        """In an outage no replica gets work done, so the fallback does not wait for one."""
        if self._shared.outage.is_confirmed():
            return None
        return self._takeover.deferred_until(self._cache.deduplicator.get(self._ref).observed_at)

    async def _signal_fast_path(self) -> None:
        """Tell an idle workflow about terminating pods before the whole pool has been planned."""
        if not self._cache.deduplicator.get(self._ref).summary.batches:
            view = self._cache.cached(self._ref)
            if (plan := fast_path(view, clock.now())).steps:
                self._takeover.note_plan(view, plan)
                await self._signal_if_needed(view, plan.summary(), self._timer.note_fast_path(plan))
                await asyncio.sleep(_DEBOUNCE_SECONDS)

    async def _signal_if_needed(self, view: View, summary: PlanSummary, since: float) -> bool:
        """Signal if the plan is new to the workflow or a requeue is due. Return whether it did."""
        deduplicator, requeue, outage = self._cache.deduplicator, self._requeue, self._shared.outage
        if summary.finished:
            workflow, is_new = WorkflowState(), deduplicator.remove(self._ref)
        else:
            workflow = deduplicator.workflows.setdefault(self._ref, WorkflowState())
            is_new = workflow.needs_signal(summary)
        requeue.note_plan(summary != workflow.summary, workflow.observed_at)
        workflow.note_plan(summary)
        if (until := self._deferred_until()) is not None:
            if summary.batches:
                requeue.postpone(until)
            return False
        if not (is_new or requeue.is_due(summary)):
            return False
        sent_at = clock.monotonic()
        workflow.signal_pending = bool(summary.batches)
        with tracing.pool_span("signal", self._ref, since=since):
            tracing.set_attributes({"poolkeeper.plan": summary.summary})
            if error := await self._signal(view, summary):
                tracing.set_error("TemporalUnreachable")
                workflow.signal_pending = False
            elif not summary.finished:
                self._takeover.note_signal(sent_at, workflow.observed_at)
        requeue.note_signal(is_new, error)
        if outage.note_signal(error):
            self._shared.queue.wake_all()
        if error and (requeue.outage.is_confirmed() or outage.is_confirmed()):
            await self._shared.fallback.drain_and_report(self._ref, error)
        return True

    async def _signal(self, view: View, summary: PlanSummary) -> str | None:
        """Return the error, if the signal failed."""
        shared = self._shared
        if shared.outage.is_confirmed() and shared.signal_limit.locked():
            # Enough other pools are retrying. Waiting behind them would only delay the fallback.
            return shared.outage.error
        is_new = isinstance(view.pool, Pool) and not view.pool.status.workflow_id
        try:
            async with shared.signal_limit, asyncio.timeout(RPC_TIMEOUT.total_seconds()):
                if is_new and self._is_first_call():
                    await shared.workflows.start(self._ref)
                else:
                    await shared.workflows.reconcile(self._ref, summary.summary, is_new=is_new)
        except (RPCError, TimeoutError) as error:
            return str(error) or "no answer"
        return None

    def _is_first_call(self) -> bool:
        """Whether the pool's workflow can be running only because another replica started it."""
        is_known = self._takeover.has_signalled or self._cache.deduplicator.get(self._ref).is_known
        return self._saw_creation and not is_known

    async def _debounce(self, view: View, cost: float, *, admitted: bool, signalled: bool) -> None:
        # However large the pool is, planning it takes at most a third of the time.
        await asyncio.sleep(2 * cost)
        if signalled:
            await wait_for_event(self._idle, _DEBOUNCE_SECONDS - 2 * cost)
        if not admitted or self._cache.deduplicator.get(self._ref).is_working:
            seconds = _LONG_DEBOUNCE_SECONDS if _awaits_first_record(view) else _DEBOUNCE_SECONDS
            await wait_for_event(self._urgent, seconds)

    async def _await_change_or_timer(self, plan: Plan, summary: PlanSummary) -> bool:
        """Return False at once if the pool is settled, so that there is nothing to wait for."""
        deletions = self._deletions.seconds_left()
        recheck = (plan.recheck_at - clock.now()).total_seconds() if plan.recheck_at else None
        timers = self._requeue.seconds_left(summary), None if plan.loading else deletions, recheck
        timeout = min((seconds for seconds in timers if seconds is not None), default=None)
        if timeout is None and deletions is None and not self._changed.is_set():
            return False
        await wait_for_event(self._changed, timeout)
        return True


def _awaits_first_record(view: View) -> bool:
    """Workers that register themselves never have a record."""
    polls = isinstance(view.pool, Pool) and view.pool.profile.registration is Registration.POLLING
    return not (polls or view.records)
