"""What the rollout stage hands on: the versions that should run, and what to say of them."""

from dataclasses import dataclass, field

from poolkeeper.api.connection import Connection
from poolkeeper.api.status import VersionStatus
from poolkeeper.plan.steps import count
from poolkeeper.plan.workers import WorkersByVersion
from poolkeeper.plan.workloads.base import DesiredVersion, Workload


@dataclass(frozen=True)
class Wait:
    """A line of the Progressing condition."""

    reason: str
    message: str
    ready_meanwhile: bool = False
    in_background: bool = False
    """It may last for days and needs nobody, so the pool counts as settled."""


@dataclass
class DesiredState:
    workload: Workload
    leading: str | None
    """The newest version that runs."""
    orders: list[DesiredVersion] = field(default_factory=list)
    versions: list[VersionStatus] = field(default_factory=list)
    """All that are remembered. One without an order keeps only its stored template."""
    status: dict[str, object] = field(default_factory=dict)
    waits: list[Wait] = field(default_factory=list)
    connection: Connection | None = None
    owes: bool = False
    """Something outside Kubernetes is still to be cleaned up."""
    census: WorkersByVersion = field(default_factory=lambda: WorkersByVersion({}))
    shares: dict[str, int] = field(default_factory=dict)
    """What each cluster should have, whether or not it can be reached."""

    @property
    def clusters(self) -> set[str]:
        """Those that run something, or are meant to."""
        return {order.cluster for order in self.orders}


def version_status(
    name: str, state: str, census: WorkersByVersion, **memory: object
) -> VersionStatus:
    members, serving = census.members(name), census.serving(name)
    counts = {
        "replicas": len(serving),
        "ready_replicas": sum(member.active for member in serving),
        "draining_replicas": len(members) - len(serving),
    }
    return VersionStatus.model_validate({"name": name, "state": state, **counts, **memory})


def missing_workers(wanted: int, version: str, census: WorkersByVersion) -> str | None:
    """A phrase for the workers that are not Active yet, if any."""
    serving = census.serving(version)
    missing = wanted - sum(member.active for member in serving)
    if missing <= 0:
        return None
    obstacles = sorted({member.pod.waiting_reason for member in serving} - {""})
    cause = f" ({', '.join(obstacles[:3])})" if obstacles else ""
    return f"{count(missing, 'worker')} of {version} to become Active{cause}"
