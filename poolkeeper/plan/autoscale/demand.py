"""What is known of the work that waits for a pool, and of the pools that share that work."""

from dataclasses import dataclass
from datetime import datetime

UNCHANGED = "the size that the pool already had"


@dataclass(frozen=True)
class Queue:
    name: str
    """With a version, an empty name stands for every queue that the version has polled."""
    deployment: str = ""
    version: str = ""
    """Set to count only what a router would give to this version of the deployment."""


@dataclass(frozen=True)
class Backlog:
    """What one queue, or the sum of several, holds."""

    waiting: int = 0
    running: int = 0
    """The jobs that have been fetched and not finished, if the queue itself shows them."""
    rate: float = 0
    """Jobs a second, if the system measures that."""
    has_due_jobs: bool = False
    """Scheduled jobs are due, and only a running worker would move them into the queue."""
    exists: bool = False

    def __add__(self, other: "Backlog") -> "Backlog":
        return Backlog(
            self.waiting + other.waiting,
            self.running + other.running,
            self.rate + other.rate,
            self.has_due_jobs or other.has_due_jobs,
            self.exists or other.exists,
        )


@dataclass(frozen=True)
class Recommendation:
    """A size before `min` and `max` are applied, and the demand that calls for it."""

    size: int
    demand: str


@dataclass(frozen=True)
class Demand:
    """The latest reading of a pool's queues, and the highest within `scaleDownAfter`."""

    queues: tuple[Queue, ...]
    waiting: int
    running: int
    latest: Recommendation
    highest: Recommendation
    size: int
    """The size that the pool had at the reading."""
    found: frozenset[str] = frozenset()
    """The names of the queues that exist."""


@dataclass(frozen=True)
class Peer:
    """An autoscaled pool, as the other pools on its registry see it."""

    name: str
    queues: frozenset[str]
    labels: frozenset[str]
    """The labels of its CI runners, in lower case."""
    max: int
    busy: int
    newest_job: datetime | None
    is_degraded: bool
    group: str = ""
    """The group that its spec names for its CI runners, in lower case."""
