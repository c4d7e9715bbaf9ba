"""Signal deduplication: what each pool's workflow has observed, as far as this process can tell.

This state only saves signals, so a restart loses nothing. The replica that last ran `observe` for a
workflow is right about it. Another replica may be wrong until its next requeue.
"""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from poolkeeper.activities import clock
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.payloads import Batch, ObserveInput, PlanSummary
from poolkeeper.plan.steps import STATUS_LANE


@dataclass
class WorkflowState:
    summary: PlanSummary = field(default_factory=PlanSummary)
    observed_at: float = -math.inf
    signal_pending: bool = False
    """The workflow has yet to handle a signal, and will then observe every change up to then."""
    running_lanes: frozenset[str] = frozenset()
    """The workflow gets a new plan whenever an activity in one of these lanes ends."""
    shared_lanes: frozenset[str] = frozenset()
    """The other lanes whose steps such an activity carries out."""
    watchers: set[asyncio.Event] = field(default_factory=set)
    """The activities that plan again at every change to the pool."""

    @property
    def is_known(self) -> bool:
        """The workflow has observed the pool in this process."""
        return self.observed_at > -math.inf

    @property
    def is_working(self) -> bool:
        return self.signal_pending or bool(self.running_lanes)

    def needs_signal(self, summary: PlanSummary) -> bool:
        """Whether the plan has anything that the workflow neither knows nor is about to observe."""
        if self.watchers or (summary.batches and self.signal_pending):
            return False
        unknown = (batch for batch in summary.batches if batch not in self.summary.batches)
        # At an earlier timer, the workflow observes the pool and finds the later one.
        known, wanted = self.summary.wake_at, summary.wake_at
        new_deadline = wanted is not None and (
            known is None or wanted < known or known <= clock.now()
        )
        new_deadline &= wanted != known and not (summary.batches and self.running_lanes)
        return new_deadline or not all(map(self._follows_a_running_activity, unknown))

    def _follows_a_running_activity(self, batch: Batch) -> bool:
        # The status lane counts as running even while it waits for the others.
        lanes = (self.running_lanes | self.shared_lanes) - {STATUS_LANE}
        return bool(self.running_lanes) and (batch.lane in lanes or batch.waits_for_other_lanes)

    def note_plan(self, summary: PlanSummary) -> None:
        self.summary = summary
        if not summary.batches:
            # If `observe` ran on another replica, an empty plan is the only sign that work ended.
            self.signal_pending, self.running_lanes = False, frozenset()


class SignalDeduplicator:
    def __init__(self) -> None:
        self.workflows: dict[PoolRef, WorkflowState] = {}
        self.on_idle: Callable[[PoolRef], None] = lambda _: None
        self.has_queued_pools: Callable[[], bool] = lambda: False

    def get(self, ref: PoolRef) -> WorkflowState:
        return self.workflows.get(ref) or WorkflowState()

    def note_observation(self, request: ObserveInput, summary: PlanSummary) -> None:
        state = self.workflows.setdefault(request.pool, WorkflowState())
        starting = (b.lane for b in summary.batches if b.fingerprint not in request.tried)
        state.summary, state.running_lanes = summary, frozenset((*request.running, *starting))
        # A signal during a run's last task would fail that task, and force a replay.
        is_ending = request.is_last and len(state.running_lanes - {STATUS_LANE}) <= 1
        state.observed_at = clock.monotonic()
        state.signal_pending = is_ending and bool(state.running_lanes) and not request.running
        if not state.is_working:
            self.on_idle(request.pool)

    def note_change(self, ref: PoolRef) -> None:
        for changed in self.get(ref).watchers:
            changed.set()

    @contextmanager
    def covering(self, ref: PoolRef, lanes: frozenset[str]) -> Iterator[None]:
        state = self.workflows.setdefault(ref, WorkflowState())
        state.shared_lanes |= lanes
        try:
            yield
        finally:
            state.shared_lanes -= lanes

    @contextmanager
    def watching(self, ref: PoolRef) -> Iterator[asyncio.Event]:
        """Give an activity an event for changes to the pool, which meanwhile cause no signal."""
        state, changed = self.workflows.setdefault(ref, WorkflowState()), asyncio.Event()
        state.watchers.add(changed)
        try:
            yield changed
        finally:
            state.watchers.remove(changed)

    def remove(self, ref: PoolRef) -> bool:
        """Return whether the pool's workflow may still be running."""
        state = self.workflows.pop(ref, None)
        return state is not None and not state.summary.finished
