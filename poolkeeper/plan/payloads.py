"""What workflows and activities send each other. Histories store these fields' names."""

from dataclasses import dataclass, field
from datetime import datetime

from poolkeeper.api.names import PoolRef
from poolkeeper.plan.steps import STATUS_LANE


@dataclass(frozen=True)
class Batch:
    """The steps of one action in one lane, without their content."""

    lane: str
    action: str
    summary: str
    fingerprint: str
    is_urgent: bool = field(default=False, kw_only=True)
    # Only `observe` fills in the rest, so comparing them would cause needless signals.
    description: str = field(default="", compare=False)
    """The summary, with the names of what the batch acts on."""
    reason: str = field(default="", compare=False)
    """Why the batch is needed, if it is a decision and does not merely follow from another."""
    begins_locally: bool = field(default=False, compare=False)
    """The local activity `begin_drain` goes first, which saves a round trip through Temporal."""

    @property
    def waits_for_other_lanes(self) -> bool:
        """Other lanes are about to outdate a status."""
        return self.lane == STATUS_LANE and not self.is_urgent


@dataclass(frozen=True)
class PlanSummary:
    """A plan as the workflow sees it. Its size does not grow with the pool."""

    batches: list[Batch] = field(default_factory=list)
    wake_at: datetime | None = None
    finished: bool = False
    wake_for: str = ""
    is_progressing: bool = field(default=False, compare=False)
    """The pool waits for something, so more work is likely to follow."""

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
    attributes: dict[str, str] = field(default_factory=dict)
    """The workflow's search attributes."""
    signalled_by: list[str] = field(default_factory=list)
    """The traces of the signals since the last pass."""
    follows: list[str] = field(default_factory=list)
    """The traces of the passes whose batches have ended since."""
    running: list[str] = field(default_factory=list)
    """The lanes with a batch under way."""
    tried: list[str] = field(default_factory=list)
    """The fingerprints of the batches that would back off if they were planned again."""
    is_last: bool = False
    """The run continues as new once its next batch has ended, and wants no signal until then."""


@dataclass(frozen=True)
class ObserveResult:
    """This goes into history, so it repeats nothing that the workflow already has."""

    agenda: PlanSummary  # Released histories store the plan's summary under this key.
    attributes: dict[str, str] = field(default_factory=dict)
    trace: str = ""
    at: datetime | None = None
    """When the pool was read."""


@dataclass(frozen=True)
class BatchInput:
    """An activity's input. The activity picks its own steps, from a fresher plan."""

    pool: PoolRef
    lane: str
    trace: str = ""
    """The pass that scheduled the activity, if passes are traced."""
    batch: Batch | None = None
    """The batch to begin with. By default, it is that of the activity's name."""
    returns_plan: bool = False
    """The activity goes on to the batches that follow, and returns a `BatchResult`."""
    tried: list[str] = field(default_factory=list)
    """The fingerprints of the batches that are backing off."""
    steps_done: int = 0
    """How many of the batch's steps `begin_drain` has carried out."""


@dataclass(frozen=True)
class Done:
    """A batch that has had an effect, for people who read the history."""

    what: str
    why: str

    @classmethod
    def of(cls, batch: Batch) -> "Done":
        return cls(batch.description or batch.summary, batch.reason)


@dataclass(frozen=True)
class BatchResult:
    done: list[Done]
    next: ObserveResult
