"""What is asked of a router, which sends work to whole versions, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from poolkeeper.api.connection import Connection

UNVERSIONED = "__unversioned__"


class VersionState(StrEnum):
    NOT_REGISTERED = "NotRegistered"
    INACTIVE = "Inactive"
    RAMPING = "Ramping"
    CURRENT = "Current"
    DRAINING = "Draining"
    DRAINED = "Drained"
    # These two are ours, and no router's.
    STOPPED = "Stopped"
    DELETING = "Deleting"


@dataclass(frozen=True)
class RoutingQuery:
    """An answer holds only for the question that it was given to."""

    connection: Connection
    versions: tuple[str, ...]
    """Ours. Of these, one that a listing leaves out is looked up by itself."""
    target: str | None
    gate_id: str | None
    """The start of the IDs of the gate workflows that are wanted now."""
    all_gates: str
    """The start of the IDs of all this pool's gate workflows."""
    wants_pollers: bool
    wants_last_poll: bool
    stamp: str
    """Changes when another replica has recorded news, which makes this one read again."""


@dataclass(frozen=True)
class RoutedVersion:
    state: VersionState
    has_served: bool = False
    was_current: bool = False
    displaced_at: datetime | None = None
    drained_at: datetime | None = None
    pinned: bool = False
    """It is Inactive or Drained, and yet open workflows are pinned to it."""


@dataclass(frozen=True)
class RoutingState:
    connection: Connection
    """As it worked: without a CA that turned out not to be the server's."""
    exists: bool = False
    current: str | None = None
    ramping: str | None = None
    """A version, or UNVERSIONED."""
    ramp_percent: float = 0
    changed_at: datetime | None = None
    manager: str | None = None
    versions: Mapping[str, RoutedVersion] = field(default_factory=dict)
    gates: Mapping[str, str | None] = field(default_factory=dict)
    """For each workflow task queue of the target, its gate's status, or None if not started."""
    unversioned_pollers: bool = False
    """Whether workers without a version poll every task queue of the target."""
    last_poll: datetime | None = None
    """When a worker of the target last polled, if the server still remembers."""
    reads: int = field(default=1, compare=False)
    """The calls that this answer took."""
    token: bytes = field(default=b"", compare=False)
    """Makes a write fail if the routing has changed since this was read."""
