"""What each pool's workflow knows, and is about to learn, as far as this process can tell.

It only spares the watchers needless signals, so nothing is lost with it. The replica that last
observed for a workflow has it right; another may be mistaken until its next reminder.
"""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from poolkeeper.api.names import PoolRef
from poolkeeper.plan.result import ObserveInput, PlanSummary
from poolkeeper.plan.steps import STATUS_LANE


@dataclass
class Briefing:
    agenda: PlanSummary = field(default_factory=PlanSummary)
    observed_at: float = -math.inf
    signalled: bool = False
    """It has yet to act on a signal, and will then see all that has happened since."""
    lanes: frozenset[str] = frozenset()
    """Those with a batch under way. The workflow looks again when one ends."""

    @property
    def is_at_work(self) -> bool:
        return self.signalled or bool(self.lanes)

    def note_observation(self, look: ObserveInput, agenda: PlanSummary) -> None:
        starting = (batch.lane for batch in agenda.batches if batch.fingerprint not in look.tried)
        self.agenda, self.lanes = agenda, frozenset((*look.running, *starting))
        self.observed_at, self.signalled = time.monotonic(), False

    def lacks(self, agenda: PlanSummary) -> bool:
        """Whether there is anything here that the workflow neither knows nor will come across."""
        if agenda.batches and self.signalled:
            return False
        # The status waits for all other lanes.
        covered = self.lanes | {STATUS_LANE} if self.lanes else self.lanes
        unknown = (b for b in agenda.batches if b not in self.agenda.batches)
        new_deadline = agenda.wake_at not in (None, self.agenda.wake_at)
        return new_deadline or any(batch.lane not in covered for batch in unknown)

    def note_plan(self, agenda: PlanSummary) -> None:
        self.agenda = agenda
        if not agenda.batches:
            # Another replica may have observed for it, in which case this is all that we hear.
            self.signalled, self.lanes = False, frozenset()


class Briefings:
    def __init__(self) -> None:
        self._by_pool: dict[PoolRef, Briefing] = {}
        self.on_idle: Callable[[PoolRef], None] = lambda _: None
        self.others_wait: Callable[[], bool] = lambda: False
        """Whether pools are in line for their turn."""

    def of(self, ref: PoolRef) -> Briefing:
        return self._by_pool.get(ref) or Briefing()

    def kept(self, ref: PoolRef) -> Briefing:
        """For changing it."""
        return self._by_pool.setdefault(ref, Briefing())

    def pools(self) -> Iterable[PoolRef]:
        return self._by_pool.keys()

    def note_observation(self, look: ObserveInput, agenda: PlanSummary) -> None:
        briefing = self.kept(look.pool)
        briefing.note_observation(look, agenda)
        if not briefing.is_at_work:
            self.on_idle(look.pool)

    def forget(self, ref: PoolRef) -> bool:
        """Returns whether its workflow may still be running."""
        known = self._by_pool.pop(ref, None)
        return known is not None and not known.agenda.finished
