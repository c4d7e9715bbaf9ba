"""Steps on the pool itself, and on the shared objects that it uses."""

from dataclasses import dataclass

from poolkeeper.api.kinds import Kind
from poolkeeper.api.names import LOCAL, digest
from poolkeeper.api.status import PoolStatus
from poolkeeper.plan.steps.base import STATUS_LANE, Action, Step, lane_of
from poolkeeper.plan.view import SharedObject


@dataclass(frozen=True)
class SetFinalizer(Step):
    action, phrase = Action.HOLD_REGISTRY, "set {n} finalizer{s} on what the pool uses"
    kind: Kind
    target: SharedObject
    present: bool
    cluster: str = LOCAL

    @property
    def lane(self) -> str:
        return lane_of(self.cluster)

    @property
    def key(self) -> str:
        return f"{self.target.uid}={self.present}"


@dataclass(frozen=True)
class Abandon(Step):
    action, phrase = Action.RECORD_ABANDONMENT, "record what is abandoned"
    target: str
    request: str
    left: tuple[str, ...]

    @property
    def key(self) -> str:
        return self.request


class AddFinalizer(Step):
    action, phrase = Action.APPLY_RESOURCES, "add the finalizer, and apply the objects"


class RemoveFinalizer(Step):
    action, phrase = Action.REMOVE_FINALIZER, "remove the pool's finalizer"


@dataclass(frozen=True)
class WriteStatus(Step):
    action, phrase = Action.WRITE_STATUS, "write the status"
    lane = STATUS_LANE
    status: PoolStatus
    shows_new_routing: bool = False

    @property
    def is_urgent(self) -> bool:
        """A deployment pipeline waits for this, while the sunset of old versions may be slow."""
        return self.shows_new_routing

    @property
    def key(self) -> str:
        timeless = {"conditions": {"__all__": {"last_transition_time"}}}
        return digest(self.status.model_dump(mode="json", exclude=timeless))
