"""Signal deduplication: what each pool's workflow has observed, as far as this process can tell.

This state only saves signals, so a restart loses nothing. The replica that last ran `observe` for a
workflow is right about it. Another replica may be wrong until its next requeue.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from poolkeeper.activities import clock
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.payloads import ObserveInput, PlanSummary
from poolkeeper.plan.steps import STATUS_LANE


@dataclass
class WorkflowState:
    summary: PlanSummary = field(default_factory=PlanSummary)
    observed_at: float = -math.inf
    signal_pending: bool = False
    """The workflow has yet to handle a signal, and will then observe every change up to then."""
    running_lanes: frozenset[str] = frozenset()
    """The workflow observes the pool again whenever a batch in one of these lanes ends."""

    @property
    def is_working(self) -> bool:
        return self.signal_pending or bool(self.running_lanes)

    def needs_signal(self, summary: PlanSummary) -> bool:
        """Whether the plan has anything that the workflow neither knows nor is about to observe."""
        if summary.batches and self.signal_pending:
            return False
        # The status lane waits for all other lanes.
        covered = self.running_lanes and self.running_lanes | {STATUS_LANE}
        unknown = (batch for batch in summary.batches if batch not in self.summary.batches)
        new_deadline = summary.wake_at not in (None, self.summary.wake_at)
        return new_deadline or any(batch.lane not in covered for batch in unknown)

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
        state.observed_at, state.signal_pending = clock.monotonic(), False
        if not state.is_working:
            self.on_idle(request.pool)

    def remove(self, ref: PoolRef) -> bool:
        """Return whether the pool's workflow may still be running."""
        state = self.workflows.pop(ref, None)
        return state is not None and not state.summary.finished
