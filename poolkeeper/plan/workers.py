"""Pods joined with their records, and grouped by cluster and version."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from poolkeeper.api.kinds import DEPLOYMENT
from poolkeeper.api.names import LOCAL
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.view import Deployment, Pod, Pool, Record, ReplicaSet, Unknown, View


class WorkerPod:
    """A pod that is alive, and its record if it has one. Every stage asks these questions of every
    pod, so they are answered once."""

    __slots__ = "active", "busy", "leaving", "pod", "record", "retired", "state", "untraceable"

    def __init__(self, pod: Pod, record: Record | None, routed: bool = False) -> None:
        """A `routed` one is given work by a router, so it has no record and needs none."""
        self.pod, self.record = pod, record
        self.state = record.info.state if record else None
        # It has had its one job, and its record is lost. So nothing will say when it is done.
        self.untraceable = record is None and pod.one_shot.used
        self.busy = record.busy if record else self.untraceable
        self.retired = self.state.retired if self.state else self.untraceable
        # Nothing can drain an unreadable record, so drain.timeout must run without that.
        self.retired |= bool(record and record.unreadable and pod.drain_started)
        has_done_its_job = record is not None and record.used and not self.busy
        self.leaving = pod.drain_started is not None or self.retired or has_done_its_job
        registered = routed or self.state is WorkerState.ACTIVE
        self.active = registered and not self.leaving and pod.ready


@dataclass
class Group:
    """All that there is of one version in one cluster."""

    members: list[WorkerPod] = field(default_factory=list)
    dead: list[Pod] = field(default_factory=list)
    """Pods that are terminating or finished."""
    deployment: Deployment | None = None
    replica_sets: list[ReplicaSet] = field(default_factory=list)

    @property
    def serving(self) -> list[WorkerPod]:
        return [member for member in self.members if not member.leaving]

    @property
    def footprint(self) -> int:
        """The pods that it has, or has asked for."""
        detached = sum(not member.pod.attached for member in self.members)
        return max(
            len(self.members), detached + (self.deployment.replicas if self.deployment else 0)
        )


@dataclass(frozen=True)
class WorkersByVersion:
    groups: dict[tuple[str, str], Group]
    """By cluster and version."""

    @property
    def versions(self) -> list[str]:
        return sorted({version for _, version in self.groups})

    def group(self, cluster: str, version: str) -> Group:
        return self.groups.get((cluster, version), Group())

    def within(self, cluster: str) -> "WorkersByVersion":
        return WorkersByVersion(
            {key: group for key, group in self.groups.items() if key[0] == cluster}
        )

    def of_version(self, version: str) -> Iterator[Group]:
        return (group for (_, name), group in self.groups.items() if name == version)

    def members(self, version: str) -> list[WorkerPod]:
        return [member for group in self.of_version(version) for member in group.members]

    def serving(self, version: str) -> list[WorkerPod]:
        return [member for group in self.of_version(version) for member in group.serving]

    def footprint(self, version: str) -> int:
        return sum(group.footprint for group in self.of_version(version))


def group_workers(view: View) -> WorkersByVersion | Unknown:
    """Of the clusters that can be seen. The pool's own must be among them."""
    if isinstance(view.records, Unknown):
        return view.records
    routed = isinstance(view.pool, Pool) and view.pool.profile.is_routed
    groups: dict[tuple[str, str], Group] = defaultdict(Group)
    for name, cluster in sorted(view.clusters.items()):
        deployments = cluster.all_of(DEPLOYMENT)
        if name != LOCAL and cluster.unsynced:
            continue
        if isinstance(cluster.pods, Unknown):
            return cluster.pods
        if isinstance(cluster.replica_sets, Unknown):
            return cluster.replica_sets
        if isinstance(deployments, Unknown):
            return deployments

        for _, pod in sorted(cluster.pods.items()):
            if pod.alive:
                member = WorkerPod(pod, view.records.get(pod.uid), routed)
                groups[name, pod.version].members.append(member)
            else:
                groups[name, pod.version].dead.append(pod)
        for _, replica_set in sorted(cluster.replica_sets.items()):
            groups[name, replica_set.version].replica_sets.append(replica_set)
        for found in deployments.values():
            if isinstance(found, Deployment) and found.name == view.ref.object_name(found.version):
                groups[name, found.version].deployment = found
    return WorkersByVersion(dict(groups))
