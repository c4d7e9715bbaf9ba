"""The seam between deciding which workers stay and making Kubernetes run exactly those."""

import heapq
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Protocol

from poolkeeper.api.kinds import Json
from poolkeeper.api.names import PoolRef
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.registration.records import may_remove_lost
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import DeletePod, Manifest, MarkForRemoval, Release
from poolkeeper.plan.workers import Group, WorkerPod


class Sizing(Enum):
    """Who decides a version's size."""

    FIXED = auto()
    SCALED = auto()
    """Its scaler. The order's size is only where it starts."""
    SCALED_FROM_ONE = auto()
    """Its scaler, which must leave it one worker."""
    LEFT_ALONE = auto()
    """Nobody, while its scaler is being removed."""


@dataclass(frozen=True)
class DesiredVersion:
    """What one version should have in one cluster."""

    cluster: str
    version: str
    size: int
    """Workers that are not Draining."""
    group: Group
    sizing: Sizing = Sizing.FIXED
    replaced: bool = False
    """Another version is taking over from it."""


@dataclass(frozen=True)
class DrainDeadline:
    timeout: timedelta | None
    pool_deleted_at: datetime | None

    def deadline(self, drain_started: datetime) -> datetime | None:
        start = min(drain_started, self.pool_deleted_at or drain_started)
        return None if self.timeout is None else start + self.timeout


class Workload(Protocol):
    def render(self, ref: PoolRef, order: DesiredVersion, template: Json) -> Manifest | None:
        """The object that keeps the order's pods running, if it can be rendered yet."""

    def steer(self, plan: Plan, order: DesiredVersion) -> None:
        """Move towards the order's size, without killing work."""

    def has_ended(self, order: DesiredVersion) -> bool:
        """Whether the object that keeps the pods running may be deleted, and they with it."""


def is_running(plan: Plan, order: DesiredVersion) -> bool:
    """A version keeps its objects until its pods have stopped, or their grace period is over."""
    stopping = [
        pod.deletion_timestamp
        for pod in order.group.dead
        if pod.deletion_timestamp and not pod.finished
    ]
    if order.size or order.group.members:
        return True
    return bool(stopping) and not plan.has_passed(max(stopping), "pods to stop")


def take_out_of_service(plan: Plan, order: DesiredVersion, patience: DrainDeadline) -> set[str]:
    """Choose the surplus, and release the chosen that have drained. Returns the removable pods."""
    plan.add(*(MarkForRemoval(order.cluster, member.pod) for member in surplus(order)))

    removable = set()
    for member in order.group.members:
        pod = member.pod
        if member.record and member.state is WorkerState.LOST:
            if may_remove_lost(plan, pod, member.record):
                removable.add(pod.uid)
                plan.add(DeletePod(order.cluster, pod))
        elif pod.drain_started is None:
            if member.retired:  # By someone else, who wants it replaced.
                plan.add(MarkForRemoval(order.cluster, pod))
        elif is_idle_for_good(member) or (
            member.retired
            and plan.has_passed(
                patience.deadline(pod.drain_started), "busy workers, or drain.timeout"
            )
        ):
            removable.add(pod.uid)
            if not pod.released:
                plan.add(Release(order.cluster, pod, forced=member.busy))

    finished = (pod for pod in order.group.dead if pod.deletion_timestamp is None)
    plan.add(*(DeletePod(order.cluster, pod) for pod in finished))
    return removable


def surplus(order: DesiredVersion) -> list[WorkerPod]:
    """The workers to go, in the order in which they are chosen."""
    serving, order_by = order.group.serving, _least_useful if order.replaced else _idlest
    return heapq.nsmallest(len(serving) - order.size, serving, key=order_by)


def is_idle_for_good(member: WorkerPod) -> bool:
    if member.record is None and not member.untraceable:
        # A ready pod's registration may be on its way. It first gets a Draining record, which a
        # late one cannot overwrite.
        return member.pod.released or not member.pod.ready
    return member.retired and not member.busy


def _idlest(member: WorkerPod) -> tuple[object, ...]:
    pod = member.pod
    newest = -pod.created_at.timestamp()
    return member.busy, pod.stage, member.record is not None, pod.attached, newest, pod.name


def _least_useful(member: WorkerPod) -> tuple[object, ...]:
    """An old version is kept for its Active workers alone."""
    return member.active, *_idlest(member)
