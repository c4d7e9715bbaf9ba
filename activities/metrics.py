"""Counters and histograms that activities update. worker/telemetry/exporter.py exports them."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from poolkeeper.activities import clock
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.steps import DeletePod, DeleteVersion, Release, Step

Labels = dict[str, str]


class Histogram:
    """A histogram of seconds. It has no pool label, because its series could never be dropped.

    The SDK loads at the first scrape. OpenTelemetry's proxy instruments would lose the samples from
    before then, so the latest of them wait in a buffer.
    """

    def __init__(self, name: str, description: str, buckets: Sequence[float]) -> None:
        self.name, self.description, self.buckets = name, description, buckets
        self._buffer: deque[tuple[float, Labels]] = deque(maxlen=1000)
        self._sink: Callable[[float, Labels], None] = lambda *sample: self._buffer.append(sample)

    def record(self, seconds: float, **labels: str) -> None:
        self._sink(max(seconds, 0), labels)

    def send_to(self, sink: Callable[[float, Labels], None]) -> None:
        self._sink = sink
        while self._buffer:
            sink(*self._buffer.popleft())


@dataclass
class PoolCounter:
    """A counter whose series, unlike the SDK's, can be dropped when its pool is deleted."""

    name: str
    description: str
    counts: Counter[PoolRef] = field(default_factory=Counter)

    def add(self, ref: PoolRef, n: int = 1) -> None:
        if n:
            self.counts[ref] += n


REACTION = Histogram(
    "poolkeeper.reaction",
    "From the event that called for a step to the event that showed it done",
    (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)
DRAIN = Histogram(
    "poolkeeper.drain.duration",
    "From marking a pod for removal to allowing its deletion",
    (0.5, 1, 5, 15, 60, 300, 900, 1800, 3600, 4 * 3600, 24 * 3600),
)
FORCED = PoolCounter("poolkeeper.forced_removals", "Busy pods and versions removed at the timeout")
REPAIRS = PoolCounter("poolkeeper.repairs", "Rendered objects restored after a deletion or an edit")
FAILURES = PoolCounter("poolkeeper.activity.failures", "Activity attempts in which a call failed")

HISTOGRAMS = (REACTION, DRAIN)
COUNTERS = (FORCED, REPAIRS, FAILURES)


def count_removals(ref: PoolRef, done: Sequence[Step]) -> None:
    for step in done:
        if isinstance(step, DeleteVersion):
            FORCED.add(ref, step.forced)
        # A pod that was released and then deleted has ended one drain, not two.
        elif isinstance(step, Release | DeletePod) and step.pod.alive and not step.pod.released:
            FORCED.add(ref, step.forced)
            if step.pod.drain_started:
                DRAIN.record((clock.now() - step.pod.drain_started).total_seconds())


def drop_series(ref: PoolRef) -> None:
    for counter in COUNTERS:
        counter.counts.pop(ref, None)
