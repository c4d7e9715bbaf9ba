"""What a client of a registry outside Kubernetes has to do.

One is made for each WorkerRegistry, and made anew when its spec or Secret changes. Making one does
no I/O, and raises `RegistryError` if the Secret is unusable. Every call is bounded in time and
fails only with `RegistryError`: a registry that cannot answer never looks empty or idle.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Protocol

from poolkeeper.activities.errors import CallError
from poolkeeper.api.kinds import Json
from poolkeeper.api.names import PoolRef
from poolkeeper.api.registry import RegistrySpec, RegistryStatus
from poolkeeper.plan.view import Record, WorkerInfo

Roll = dict[str, dict[str, Record]]
"""Records by pool and by worker."""


class RegistryError(CallError):
    """The reason is RegistryUnreachable, CredentialsRefused, SecretInvalid, RegistryFailing (an
    error or nonsense for an answer), RateLimited, Refused, or Overtaken. The message quotes neither
    a reply nor a credential, and is the same each time for the same fault."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    @property
    def overtaken(self) -> bool:
        return self.reason == "Overtaken"


@dataclass(frozen=True)
class Access:
    """A WorkerRegistry, with the content of its Secret."""

    installation: str
    namespace: str
    name: str
    spec: RegistrySpec
    secret: Mapping[str, bytes] = field(repr=False)


class Backend(Protocol):
    """Its records have the pod's UID for `name`, and the WorkerRegistry's name for `registry`."""

    pace: tuple[float, float]
    """Seconds between reads while a pool waits for news, and at rest."""

    async def read(self, pool: str | None = None) -> Roll:
        """One pool's records, or all of this installation and namespace. None that existed
        throughout the call is left out, but that GitHub's listing may be a moment old."""

    async def close(self) -> None: ...


class ClaimBackend(Backend, Protocol):
    """A scheduler's store, in which work is claims on workers.

    Every write may be repeated, or land late, without harm, and returns the record as it then is.
    Only a first `register` creates one. Any other write to a missing record is Overtaken.
    """

    async def register(
        self, ref: PoolRef, worker: str, listing: WorkerInfo, existing: Record | None
    ) -> Record:
        """Create or correct a record. Claims stay, a retired worker stays retired, and a used
        one-shot worker keeps its capacity of 0. A change of `exits` is Overtaken if the record has
        changed since `existing`."""

    async def retire(self, ref: PoolRef, record: Record) -> Record:
        """Let it take no new work, for good. Of this and a claim, only one can come first."""

    async def report_lost(self, ref: PoolRef, record: Record, now: datetime) -> Record:
        """Make it Lost, unless it has changed. Its claims stay until it is deregistered."""

    async def deregister(self, ref: PoolRef, record: Record) -> None:
        """Remove it, unless it has changed, and in the same step hand its open claims back to the
        scheduler as lost. One that is already gone is a success."""


class Verdict(Enum):
    """GitHub's answer to deleting a runner."""

    IDLE = auto()
    """It had no job, and now can get none."""
    ABSENT = auto()
    """It was not there: GitHub removes a runner that has done its job."""
    BUSY = auto()


class RunnerBackend(Backend, Protocol):
    """GitHub. A record's `uid` is the runner's ID, its state Active if online and otherwise
    Unready, and its `listing.pod_name` the runner's name. The rest of its listing is blank."""

    async def enrol(
        self, ref: PoolRef, worker: str, labels: Sequence[str], group: str | None
    ) -> tuple[Record, str]:
        """Register a runner for a pod that cannot start yet, in place of any that a lost reply has
        left. Returns its record and its JIT config."""

    async def remove(self, ref: PoolRef, worker: str, runner_id: str | None) -> Verdict:
        """Delete a pod's runner. Without its ID, it is looked up by name."""

    async def follow_demand(self) -> None:
        """Keep the queued jobs on the board true, until cancelled."""


class Board(Protocol):
    """A WorkerRegistry's status, where a replica puts what the others need to know."""

    def read(self) -> RegistryStatus:
        """From the cache."""

    async def write(self, patch: Json) -> None:
        """Merge-patch it. Raises `CallError`."""
