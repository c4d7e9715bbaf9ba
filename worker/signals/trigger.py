"""Telling one pool's workflow to look again, when and only when there is something to do."""

import asyncio
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from temporalio.client import Client
from temporalio.service import RPCError

from poolkeeper.activities import metrics, tracing
from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.deduplication import Briefing
from poolkeeper.api.names import PoolRef, task_queue
from poolkeeper.plan.fast_path import fast_path
from poolkeeper.plan.priority import can_wait, is_degraded
from poolkeeper.plan.result import Plan, PlanSummary
from poolkeeper.plan.status.overview import Phase
from poolkeeper.plan.view import Pool, View
from poolkeeper.worker.signals.deletion_starter import DeletionStarter
from poolkeeper.worker.signals.fair_queue import FairQueue, Ticket
from poolkeeper.worker.signals.outage import Outage
from poolkeeper.worker.signals.outage_fallback import show_stalled, stand_in_for_workflow
from poolkeeper.worker.signals.requeue import Requeue
from poolkeeper.worker.signals.search_attributes import first_attributes
from poolkeeper.worker.signals.stuck_runs import StuckRuns
from poolkeeper.worker.telemetry.reaction_time import Stopwatch
from poolkeeper.worker.watches.registry_poller import RegistryPoller
from poolkeeper.worker.watches.routing_poller import RoutingPoller
from poolkeeper.worker.watches.watchers import Watchers
from poolkeeper.workflows.pool import WorkerPoolWorkflow

_SIGNAL_TIMEOUT = 2.0
_SIGNALS_AT_ONCE = 32
_STATUSES_AT_ONCE = 8
# The first change is signalled at once. What follows it within this time is looked at as one.
_COALESCE_SECONDS = 0.1
# While a pool is in line or its workflow at work, changes are looked at together for that long too.
# With no worker registered, little can be urgent.
_UNHURRIED_SECONDS = 1.0


@dataclass
class Dependencies:
    """What all attendants share."""

    world: Cache
    temporal: Client
    watchers: Watchers
    pollers: RoutingPoller
    roll_call: RegistryPoller
    stuck_runs: StuckRuns
    turnstile: FairQueue = field(init=False)
    outage: Outage = field(default_factory=Outage)
    signalling: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(_SIGNALS_AT_ONCE)
    )
    stalling: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(_STATUSES_AT_ONCE)
    )

    def __post_init__(self) -> None:
        self.turnstile = FairQueue(is_halted=self.outage.is_lasting)

    def note_signal(self, error: str | None) -> None:
        was_down = self.outage.is_lasting()
        self.outage.note_signal(error)
        if self.outage.is_lasting() and not was_down:
            self.turnstile.wake_the_waiting()


class PoolTrigger:
    """Runs the planner on the cache, whenever that changes."""

    def __init__(self, desk: Dependencies, ref: PoolRef) -> None:
        self._desk, self._world, self._ref = desk, desk.world, ref
        self._changed, self._hurried = asyncio.Event(), asyncio.Event()
        self._stopwatch, self._reminder = Stopwatch(), Requeue()
        self._collectors = DeletionStarter(desk.temporal, desk.world, ref)
        self._ticket = Ticket(desk.turnstile, ref.namespace, self._hurry)
        self._planning = desk.world.planning
        self._triage: asyncio.Task[None] | None = None

    def note_change(self) -> None:
        self._stopwatch.note_event()
        self._changed.set()

    def note_loss(self) -> None:
        """Triage runs beside the loop, which may be waiting for a large plan, or resting."""
        if self._triage is None or self._triage.done():
            self._triage = asyncio.create_task(self._signal_the_dying(), context=Context())
        self._hurry()

    def note_idle_workflow(self) -> None:
        if self._ticket.called:
            self._ticket.hand_in()
        self._hurry()

    def leave(self) -> None:
        self._ticket.hand_in()
        if self._triage:
            self._triage.cancel()

    async def until_settled(self) -> None:
        while True:
            if self._triage:
                await self._triage
            self._changed.clear()
            self._hurried.clear()
            view = self._world.cached(self._ref)
            result = await self._plan(view)
            since, cost = self._stopwatch.note_plan(result), self._planning.cpu_seconds(self._ref)
            admitted, signalled = self._is_admitted(result), False
            if admitted:
                agenda = result.summary()
                self._desk.stuck_runs.attend(self._ref, result)
                signalled = await self._brief(view, agenda, since)
            elif self._desk.outage.is_lasting():
                await self._stall_in_line()
            if not result.loading:
                await self._collectors.attend(result.deletion_lanes())

            # However large the pool, planning it takes no more than a third of the time.
            await asyncio.sleep(max(_COALESCE_SECONDS if signalled else 0, 2 * cost))
            if not admitted or self._world.briefings.of(self._ref).is_at_work:
                await wait(self._hurried, _COALESCE_SECONDS if view.records else _UNHURRIED_SECONDS)
            if not admitted:
                await self._changed.wait()
            elif not await self._await_change(result, agenda):
                return

    def _hurry(self) -> None:
        self._hurried.set()
        self._changed.set()

    async def _signal_the_dying(self) -> None:
        """A workflow at rest hears of them before the whole pool is planned."""
        if not self._world.briefings.of(self._ref).agenda.batches:
            view = self._world.cached(self._ref)
            if (urgent := fast_path(view, datetime.now(UTC))).steps:
                await self._brief(view, urgent.summary(), self._stopwatch.note_part(urgent))
                await asyncio.sleep(_COALESCE_SECONDS)

    async def _plan(self, view: View) -> Plan:
        desk, ref, result = self._desk, self._ref, await self._planning.recent(view)
        if (isinstance(view.pool, Pool) and view.pool.profile.is_routed) or desk.pollers.is_polling(
            ref
        ):
            desk.pollers.attend(ref, result.poll_every)
        if any(fault.reason in ("UnknownKind", "KindNotAllowed") for fault in result.problems):
            desk.watchers.want_kinds()
        if result.finished:
            metrics.forget(ref)
        awaited = result.steps or result.deletions or result.poll_every is not None
        desk.roll_call.attend(view, eager=bool(awaited))
        return result

    def _is_admitted(self, result: Plan) -> bool:
        if not result.steps:
            self._ticket.hand_in()
        elif is_degraded(result):
            self._ticket.make_room()
        elif can_wait(result):
            return self._ticket.enter()
        return True

    async def _brief(self, view: View, agenda: PlanSummary, since: float) -> bool:
        """Signal if the workflow may not know of this. Either way it counts as known afterwards."""
        briefings, reminder = self._world.briefings, self._reminder
        if agenda.finished:
            briefing, news = Briefing(), briefings.forget(self._ref)
        else:
            briefing = briefings.kept(self._ref)
            news = briefing.lacks(agenda)
        reminder.note_plan(agenda != briefing.agenda, briefing.observed_at)
        briefing.note_plan(agenda)
        if not (news or reminder.is_due(agenda)):
            return False
        briefing.signalled = bool(agenda.batches)
        with tracing.work("signal", self._ref, since=since):
            error = await self._signal(view, agenda)
        briefing.signalled &= error is None
        reminder.note_signal(news, error)
        self._desk.note_signal(error)
        if error and (reminder.outage.is_lasting() or self._desk.outage.is_lasting()):
            await stand_in_for_workflow(self._world, self._ref, error)
        return True

    async def _stall_in_line(self) -> None:
        """It goes by the signals of others. One of its own would only queue before urgent ones."""
        async with self._desk.stalling:
            if self._desk.outage.is_lasting():
                await show_stalled(self._world, self._ref, self._desk.outage.error)

    async def _signal(self, view: View, agenda: PlanSummary) -> str | None:
        """Returns the error, if any."""
        tracing.note({"poolkeeper.plan": agenda.summary})
        if self._desk.outage.is_lasting() and self._desk.signalling.locked():
            # Enough others are trying. Queueing behind them would only keep the stand-in waiting.
            tracing.fail("TemporalUnreachable")
            return self._desk.outage.error
        ref, is_new = self._ref, isinstance(view.pool, Pool) and not view.pool.status.workflow_id
        try:
            async with self._desk.signalling, asyncio.timeout(_SIGNAL_TIMEOUT):
                await self._desk.temporal.start_workflow(
                    WorkerPoolWorkflow.run,
                    ref,
                    id=ref.workflow_id,
                    task_queue=task_queue(ref.installation),
                    # That spares the new run an update of them, which is an action of its own.
                    search_attributes=(
                        first_attributes(self._world, ref, Phase.PROGRESSING) if is_new else None
                    ),
                    start_signal="reconcile",
                    start_signal_args=[agenda.summary, *filter(None, [tracing.handle()])],
                    rpc_timeout=timedelta(seconds=_SIGNAL_TIMEOUT),
                )
        except (RPCError, TimeoutError) as error:
            tracing.fail("TemporalUnreachable")
            return str(error) or "no answer"
        return None

    async def _await_change(self, result: Plan, agenda: PlanSummary) -> bool:
        """False if the pool is settled."""
        debts = self._collectors.seconds_left()
        waits = self._reminder.seconds_left(agenda), None if result.loading else debts
        timeout = min((seconds for seconds in waits if seconds is not None), default=None)
        if timeout is None and debts is None and not self._changed.is_set():
            return False
        await wait(self._changed, timeout)
        return True


async def wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
