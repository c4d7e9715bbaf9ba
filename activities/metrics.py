"""What is counted and timed as it happens. worker/meters.py hands it to OpenTelemetry."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from poolkeeper.api.names import PoolRef
from poolkeeper.plan.steps import DeletePod, DeleteVersion, Release, Step

Labels = dict[str, str]

_SAMPLES_KEPT = 1000


@dataclass
class Timing:
    """A histogram of seconds. It has no pool label, because its series could never be dropped."""

    name: str
    description: str
    buckets: Sequence[float]
    _sink: Callable[[float, Labels], None] | None = None
    _backlog: deque[tuple[float, Labels]] = field(
        default_factory=lambda: deque(maxlen=_SAMPLES_KEPT)
    )

    def record(self, seconds: float, **labels: str) -> None:
        if self._sink:
            self._sink(max(seconds, 0), labels)
        else:
            self._backlog.append((max(seconds, 0), labels))

    def send_to(self, sink: Callable[[float, Labels], None]) -> None:
        """OpenTelemetry is loaded only once somebody wants metrics. The latest samples wait."""
        self._sink = sink
        while self._backlog:
            sink(*self._backlog.popleft())


@dataclass
class Tally:
    """A counter for each pool."""

    name: str
    description: str
    counts: Counter[PoolRef] = field(default_factory=Counter)

    def add(self, ref: PoolRef, n: int = 1) -> None:
        if n:
            self.counts[ref] += n


REACTION = Timing(
    "poolkeeper.reaction",
    "From the event that called for a step to the event that showed it done",
    (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)
DRAIN = Timing(
    "poolkeeper.drain.duration",
    "From choosing a pod for removal to letting it go",
    (0.5, 1, 5, 15, 60, 300, 900, 1800, 3600, 4 * 3600, 24 * 3600),
)
FORCED = Tally("poolkeeper.forced_removals", "Pods and versions removed busy, at drain.timeout")
REPAIRS = Tally("poolkeeper.repairs", "Rendered objects put back after a deletion or an edit")
FAILURES = Tally("poolkeeper.activity.failures", "Activity attempts in which a call failed")

TIMINGS = (REACTION, DRAIN)
TALLIES = (FORCED, REPAIRS, FAILURES)


def count_removals(ref: PoolRef, done: Sequence[Step]) -> None:
    for step in done:
        if isinstance(step, DeleteVersion):
            FORCED.add(ref, step.forced)
        # A pod that was released and then deleted has ended one drain, not two.
        elif isinstance(step, Release | DeletePod) and step.pod.alive and not step.pod.released:
            FORCED.add(ref, step.forced)
            if step.pod.drain_started:
                DRAIN.record((datetime.now(UTC) - step.pod.drain_started).total_seconds())


def forget(ref: PoolRef) -> None:
    for tally in TALLIES:
        tally.counts.pop(ref, None)
