"""What every step has: an action, a lane, a key and a phrase.

A lane is a serial queue in the pool's workflow. There is one for each cluster, one for the registry
and one for the status, so that a slow system delays only its own steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from poolkeeper.api.names import LOCAL

REGISTRY_LANE = "registry"
STATUS_LANE = "status"


class Action(StrEnum):
    """The activities' names, most urgent first. Histories store them, so none may change.
    A comment names the step where the activity's name differs."""

    DRAIN_WORKERS = "drain_workers"
    STOP_INTAKE = "stop_intake"
    UNREGISTER_RUNNERS = "unregister_runners"  # DeleteRunner
    REPORT_LOST_WORKERS = "report_lost_workers"
    SET_ROUTING = "set_routing"
    START_GATES = "start_gates"
    HOLD_REGISTRY = "hold_registry"  # SetFinalizer
    RECORD_ABANDONMENT = "record_abandonment"
    KEEP_ORPHANS = "keep_orphans"
    APPLY_RESOURCES = "apply_resources"
    PROTECT_PODS = "protect_pods"
    ADOPT_JOB_PODS = "adopt_job_pods"
    GUARD_PODS = "guard_pods"
    RECORD_PROCESSES = "record_processes"
    CHOOSE_PODS = "choose_pods"  # MarkForRemoval
    DETACH_PODS = "detach_pods"
    RELEASE_PODS = "release_pods"
    SCALE_DEPLOYMENTS = "scale_deployments"
    RESTORE_TEMPLATES = "restore_templates"
    UPDATE_TEMPLATES = "update_templates"
    CREATE_PODS = "create_pods"
    DELETE_PODS = "delete_pods"
    FORGET_PODS = "forget_pods"  # RemovePodFinalizer
    NOTE_RUNNERS = "note_runners"  # RecordOffline
    RECORD_REGISTRATIONS = "record_registrations"
    SUBSCRIBE_POOL = "subscribe_pool"
    ENROL_RUNNERS = "enrol_runners"  # RegisterRunner
    REGISTER_WORKERS = "register_workers"
    DEREGISTER_WORKERS = "deregister_workers"
    UNSUBSCRIBE_POOL = "unsubscribe_pool"
    PROBE_VERSION = "probe_version"
    DELETE_VERSIONS = "delete_versions"
    LEAVE_ROUTER = "leave_router"
    PRUNE_RESOURCES = "prune_resources"
    CHECK_NEEDS = "check_needs"  # CheckReferences
    REMOVE_FINALIZER = "remove_finalizer"
    WRITE_STATUS = "write_status"


_URGENT = frozenset(
    {
        Action.DRAIN_WORKERS,
        Action.STOP_INTAKE,
        Action.UNREGISTER_RUNNERS,
        Action.REPORT_LOST_WORKERS,
        Action.DEREGISTER_WORKERS,
        Action.ENROL_RUNNERS,
        Action.SET_ROUTING,
        Action.PROTECT_PODS,
        Action.ADOPT_JOB_PODS,
        Action.GUARD_PODS,
    }
)


@dataclass(frozen=True)
class Step:
    action: ClassVar[Action]
    phrase: ClassVar[str]
    """The batch in words. `{n}` is its size, `{s}` the plural ending, and `{of}` its version."""

    @property
    def is_urgent(self) -> bool:
        """Whether a delay could cost a job, miss a timeout or hold up a routing change."""
        return self.action in _URGENT

    @property
    def of_version(self) -> str:
        return ""

    @property
    def single_phrase(self) -> str:
        """What to say instead of the phrase when the step is the whole batch."""
        return ""

    @property
    def lane(self) -> str:
        return lane_of(LOCAL)

    @property
    def key(self) -> str:
        """Equal for two steps that would do the same."""
        return ""


def lane_of(cluster: str) -> str:
    return f"cluster/{cluster}"


def describe_lane(lane: str) -> str:
    return "the registry" if lane == REGISTRY_LANE else lane.replace("/", " ")


def describe(batch: Sequence[Step]) -> str:
    """Steps of one action in one lane as a phrase, such as "drain 3 workers of v42"."""
    first, n = batch[0], len(batch)
    version, *others = {step.of_version for step in batch}
    of = f" of {len(others) + 1} versions" if others else version and f" of {version}"
    counted = first.phrase.format(n=n, s="" if n == 1 else "s", of=of)
    phrase = (n == 1 and first.single_phrase) or counted
    is_local = first.lane in (lane_of(LOCAL), REGISTRY_LANE, STATUS_LANE)
    return phrase if is_local else f"{phrase} in {describe_lane(first.lane)}"


def deletion_failure_key(lane: str) -> str:
    """The key in `status.failures` for the last error of a lane's pending deletions."""
    return f"owed/{lane}/"


def count(n: int, noun: str) -> str:
    return f"{n} {noun}{'' if n == 1 else 's'}"
