"""What a stage returns, and the plan that the stages' decisions add up to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Any, TypeVar

from poolkeeper.api.names import digest
from poolkeeper.api.status import DeletionKind
from poolkeeper.plan.busy.reports import SourceKind
from poolkeeper.plan.payloads import Batch, PlanSummary
from poolkeeper.plan.steps import Action, Step, describe
from poolkeeper.plan.view import Pod, Unknown

S = TypeVar("S", bound=Step)


@dataclass(frozen=True)
class Problem:
    """Something that a person has to fix. It becomes a line of the Degraded condition."""

    reason: str
    message: str


@dataclass(frozen=True)
class Wait:
    """Something that the pool waits for. It becomes a line of the Progressing condition."""

    reason: str
    message: str
    ready_meanwhile: bool = False
    in_background: bool = False
    """The wait may last for days and needs nobody, so the pool counts as settled."""


@dataclass(frozen=True)
class Timer:
    """A request to plan again at a given time. The UI shows it as "wait for `reason`"."""

    at: datetime | None
    reason: str

    def has_fired(self, now: datetime) -> bool:
        return self.at is not None and self.at <= now

    def then(self, step: S, now: datetime) -> "S | Timer":
        """Return the step once the timer has fired, and until then the timer."""
        return step if self.has_fired(now) else self


@dataclass(frozen=True)
class Recheck:
    """A request to plan again at a time that keeps moving, such as the end of a lease. Only the
    pool's trigger waits for it, because each move of a `Timer` would add to the history."""

    at: datetime


@dataclass(frozen=True)
class Poll:
    """A request to read the pool's registry more often than at rest."""

    every: timedelta


@dataclass(frozen=True)
class Ask:
    """A request to keep asking a busy source about a pod, as often as `every` allows."""

    source: SourceKind
    cluster: str
    pod: Pod
    every: timedelta


class Request:
    """The base of a decision that only a poller reads."""


@dataclass(frozen=True)
class Deletion:
    """A deletion in a registry or another cluster that could not be completed at once."""

    kind: DeletionKind
    name: str
    target: str
    """What is to be deleted, in words for people."""
    cause: str
    lane: str | None = None
    """The lane whose RemoteDeletionWorkflow completes it, or None for the pool's own workflow."""


@dataclass(frozen=True)
class Deferred:
    """A step that a RemoteDeletionWorkflow carries out, instead of the pool's own workflow."""

    step: Step


@dataclass(frozen=True)
class StatusUpdate:
    fields: Mapping[str, object]


class Flag(Enum):
    FINISHED = auto()
    COMPLETE = auto()
    DEADLINE_RUNNING = auto()


_Read = Recheck | Poll | Ask | Request
Decision = (
    Step | Deferred | Deletion | Problem | Wait | Timer | _Read | StatusUpdate | Flag | Unknown
)
"""A stage returns an `Unknown` to say that it needed that input."""

Decisions = Iterator[Decision]


@dataclass(frozen=True)
class Plan:
    """A step is listed only if it may be carried out now, in any order."""

    now: datetime
    steps: list[Step] = field(default_factory=list)
    deferred_steps: list[Step] = field(default_factory=list)
    deletions: list[Deletion] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    status_fields: Mapping[str, object] = field(default_factory=dict)
    wake_at: datetime | None = None
    wake_for: str = ""
    recheck_at: datetime | None = None
    poll_every: timedelta | None = None
    asks: list[Ask] = field(default_factory=list)
    """At most one for each source and pod."""
    requests: list[Request] = field(default_factory=list)
    finished: bool = False
    """The pool is gone, and no deletion is pending."""
    loading: bool = False
    """An input has not been read yet, so there is no status worth writing."""
    complete: bool = False
    """Every stage has run."""
    deadline_running: bool = False
    """A rollout's deadline is running."""

    @property
    def is_progressing(self) -> bool:
        return self.loading or any(not wait.in_background for wait in self.waits)

    def of(self, kind: type[S]) -> list[S]:
        return [step for step in self.steps if isinstance(step, kind)]

    def deletion_lanes(self) -> dict[str, str]:
        """Each lane with a pending deletion, and a fingerprint of its deferred steps."""
        return {
            lane: digest(sorted(step.key for step in self.deferred_steps if step.lane == lane))
            for lane in {deletion.lane for deletion in self.deletions if deletion.lane}
        }

    def summary(self) -> PlanSummary:
        grouped: dict[tuple[int, str], list[Step]] = defaultdict(list)
        urgency = {action: rank for rank, action in enumerate(Action)}
        for step in self.steps:
            grouped[urgency[step.action], step.lane].append(step)
        batches = [_batch(grouped[key]) for key in sorted(grouped)]
        return PlanSummary(batches, self.wake_at, self.finished, self.wake_for, self.is_progressing)


def collect(now: datetime, decisions: Iterable[Decision]) -> Plan:
    of: dict[type, list[Any]] = defaultdict(list)
    for decision in decisions:
        if isinstance(decision, Unknown) and decision.cause:
            decision = Problem(decision.reason, decision.cause)
        kind = Request if isinstance(decision, Request) else type(decision)
        of[Step if isinstance(decision, Step) else kind].append(decision)
    timers = (timer for timer in reversed(of[Timer]) if timer.at and timer.at > now)
    next_timer = min(timers, key=lambda timer: timer.at, default=Timer(None, ""))
    most_often_last = sorted(of[Ask], key=lambda ask: ask.every, reverse=True)
    return Plan(
        now,
        steps=of[Step],
        deferred_steps=[deferred.step for deferred in of[Deferred]],
        deletions=of[Deletion],
        problems=list(dict.fromkeys(of[Problem])),
        waits=list(dict.fromkeys(of[Wait])),
        status_fields={k: v for update in of[StatusUpdate] for k, v in update.fields.items()},
        wake_at=next_timer.at,
        wake_for=next_timer.reason,
        recheck_at=min((recheck.at for recheck in of[Recheck]), default=None),
        poll_every=min((poll.every for poll in of[Poll]), default=None),
        asks=list({(ask.source, ask.pod.uid): ask for ask in most_often_last}.values()),
        requests=of[Request],
        finished=Flag.FINISHED in of[Flag],
        loading=bool(of[Unknown]),
        complete=Flag.COMPLETE in of[Flag],
        deadline_running=Flag.DEADLINE_RUNNING in of[Flag],
    )


def _batch(steps: list[Step]) -> Batch:
    first = steps[0]
    fingerprint = digest([first.action, *sorted(step.key for step in steps)])
    is_urgent = any(step.is_urgent for step in steps)
    return Batch(first.lane, first.action.value, describe(steps), fingerprint, is_urgent=is_urgent)
