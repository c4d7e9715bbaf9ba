"""The rollout stage's result: how many workers each version should have in each cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto

from poolkeeper.api.status import VersionStatus
from poolkeeper.plan.result import Decision, Timer
from poolkeeper.plan.workers import VersionGroup, WorkersByVersion


class Sizing(Enum):
    """Who decides a version's size."""

    FIXED = auto()
    """Poolkeeper."""
    SCALED = auto()
    """The version's own autoscaler. The desired size is only the starting size."""
    SCALED_FROM_ONE = auto()
    """The version's own autoscaler, which must leave at least one worker."""
    UNCHANGED = auto()
    """Nobody, for instance while the autoscaler is being deleted."""

    @property
    def is_ours(self) -> bool:
        return self is Sizing.FIXED


@dataclass(frozen=True)
class DesiredVersion:
    """What one version should have in one cluster."""

    cluster: str
    version: str
    size: int
    """The number of workers that are not Draining."""
    group: VersionGroup
    """What the version has there now."""
    sizing: Sizing = Sizing.FIXED
    replaced: bool = False
    """Another version is taking over from this one."""
    postponed: frozenset[str] = frozenset()
    """The UIDs of the disrupted workers that stay, and count, until they are replaced."""

    @property
    def has_choice(self) -> bool:
        """Whether some of the workers are to be removed, and some to stay."""
        return 0 < self.size < len(self.group.serving)

    @property
    def termination(self) -> Timer:
        """When the last grace period ends, if the version has nothing but terminating pods."""
        ends = (pod.deletion_timestamp for pod in self.group.dead if not pod.finished)
        last = None if self.size or self.group.members else max(filter(None, ends), default=None)
        return Timer(last, "pods to stop")

    def is_running(self, now: datetime) -> bool:
        """A version keeps its objects until its pods have stopped, or their grace period ends."""
        return bool(self.size or self.group.members) or (self.termination.at or now) > now


@dataclass(frozen=True)
class DesiredState:
    leading: str | None
    """The newest version that runs."""
    versions: Sequence[DesiredVersion] = ()
    statuses: Sequence[VersionStatus] = ()
    """A row of `status.versions` each. A version with a row keeps its stored template."""
    replicas_by_cluster: Mapping[str, int] = field(default_factory=dict)
    """Unreachable clusters are included."""
    workers: WorkersByVersion = field(default_factory=lambda: WorkersByVersion({}))
    status_fields: Mapping[str, object] = field(default_factory=dict)
    decisions: Sequence[Decision] = ()
    undecided: frozenset[str] = frozenset()
    """Versions that do not run, and keep their templates until it is known whether they should."""
    uses_router: bool = False
    """The pool may still have something to clean up in its router."""

    @property
    def clusters(self) -> set[str]:
        """The clusters that run something, or should."""
        return {desired.cluster for desired in self.versions}
