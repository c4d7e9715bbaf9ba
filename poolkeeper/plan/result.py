"""The planner's output."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TypeVar

from poolkeeper.api.names import PoolRef, digest
from poolkeeper.plan.steps import Action, Step, describe
from poolkeeper.plan.view import Unknown

S = TypeVar("S", bound=Step)


@dataclass(frozen=True)
class Problem:
    """Something that a person has to mend. It becomes the Degraded condition."""

    reason: str
    message: str


@dataclass(frozen=True)
class Deletion:
    """A deletion elsewhere that could not be done at once."""

    target: str
    cause: str
    lane: str | None = None
    """Whose RemoteDeletionWorkflow pays it. Without one, the pool's own workflow does."""


@dataclass(frozen=True)
class Batch:
    """Steps of one action in one lane, without their content. This is what history holds."""

    lane: str
    action: str
    summary: str
    fingerprint: str


@dataclass(frozen=True)
class PlanSummary:
    """A plan as the workflow sees it. Its size does not grow with the pool."""

    batches: list[Batch] = field(default_factory=list)
    wake_at: datetime | None = None
    finished: bool = False
    wake_for: str = ""

    @property
    def summary(self) -> str:
        if self.batches:
            return ", ".join(batch.summary for batch in self.batches)
        if self.wake_at:
            return f"wait for {self.wake_for}"
        return "the pool is gone" if self.finished else "nothing to do"


@dataclass(frozen=True)
class ObserveInput:
    """What the workflow tells `observe`. A local activity's input stays out of history."""

    pool: PoolRef
    overview: str = ""
    """A digest of the one that it shows."""
    attributes: dict[str, str] = field(default_factory=dict)
    """The search attributes that it has."""
    signalled_by: list[str] = field(default_factory=list)
    """The traces of the signals since the last pass."""
    follows: list[str] = field(default_factory=list)
    """The traces of the passes whose batches have ended since."""
    running: list[str] = field(default_factory=list)
    """The lanes that are at work."""
    tried: list[str] = field(default_factory=list)
    """The fingerprints of the batches that would rest if they were planned again."""


@dataclass(frozen=True)
class ObserveResult:
    """The answer. It goes into history, so it repeats nothing that the workflow has."""

    agenda: PlanSummary
    overview: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    trace: str = ""


@dataclass(frozen=True)
class BatchInput:
    """An activity's input. The activity picks its own steps, from a fresher plan."""

    pool: PoolRef
    lane: str
    trace: str = ""
    """The pass that asked for it, if passes are traced."""


@dataclass
class Plan:
    """Filled in by the stages. A step is listed only if it may be done now, in any order."""

    now: datetime
    steps: list[Step] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    wake_at: datetime | None = None
    wake_for: str = ""
    finished: bool = False
    """The pool is gone, and nothing is owed."""
    loading: bool = False
    """An input has not been read yet, so there is no status worth writing."""
    deadline_running: bool = False
    """A rollout's deadline is running."""
    poll_every: timedelta | None = None
    """How often the registry is worth reading, if more often than at rest."""
    findings: dict[str, object] = field(default_factory=dict)
    """Fields of the status that are known even if a later stage cannot run."""
    deletions: list[Deletion] = field(default_factory=list)
    deferred_steps: list[Step] = field(default_factory=list)
    """Those that are left to a RemoteDeletionWorkflow."""

    def add(self, *steps: Step) -> None:
        self.steps.extend(steps)

    def of(self, kind: type[S]) -> list[S]:
        return [step for step in self.steps if isinstance(step, kind)]

    def withdraw(self, steps: Sequence[Step]) -> None:
        taken = {id(step) for step in steps}
        self.steps = [step for step in self.steps if id(step) not in taken]

    def hand_over(self, steps: Sequence[Step]) -> None:
        self.withdraw(steps)
        self.deferred_steps.extend(steps)

    def fault(self, reason: str, message: str) -> None:
        if (fault := Problem(reason, message)) not in self.problems:
            self.problems.append(fault)

    def cannot_see(self, unknown: Unknown) -> None:
        if unknown.cause:
            self.fault(unknown.reason, unknown.cause)
        else:
            self.loading = True

    def poll(self, every: timedelta | None) -> None:
        if every is not None:
            self.poll_every = every if self.poll_every is None else min(every, self.poll_every)

    def has_passed(self, moment: datetime | None, what: str = "the next deadline") -> bool:
        """Whether `moment` has come. If it is still to come, the plan is made again then, by a
        timer that reads "wait for `what`"."""
        if moment is not None and self.now < moment <= (self.wake_at or moment):
            self.wake_at, self.wake_for = moment, what
        return moment is not None and moment <= self.now

    def deletion_lanes(self) -> dict[str, str]:
        """Each lane with a debt, and a fingerprint of what can be done about it now."""
        return {
            lane: digest(sorted(step.key for step in self.deferred_steps if step.lane == lane))
            for lane in {debt.lane for debt in self.deletions if debt.lane}
        }

    def summary(self) -> PlanSummary:
        grouped: dict[tuple[int, str], list[Step]] = defaultdict(list)
        urgency = {action: rank for rank, action in enumerate(Action)}
        for step in self.steps:
            grouped[urgency[step.action], step.lane].append(step)
        batches = [_batch(grouped[k]) for k in sorted(grouped)]
        return PlanSummary(batches, self.wake_at, self.finished, self.wake_for)


def _batch(steps: list[Step]) -> Batch:
    first = steps[0]
    fingerprint = digest(sorted(step.key for step in steps))
    return Batch(first.lane, first.action.value, describe(steps), fingerprint)
