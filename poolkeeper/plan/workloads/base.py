"""A workload makes Kubernetes run exactly the desired pods."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from poolkeeper.api.kinds import Json
from poolkeeper.api.names import LOCAL
from poolkeeper.plan.clusters.references import check_references, has_pending_pods
from poolkeeper.plan.desired import DesiredState, DesiredVersion
from poolkeeper.plan.result import Decisions, Problem
from poolkeeper.plan.steps import Manifest
from poolkeeper.plan.view import Pool, View


@dataclass(frozen=True)
class Workload(ABC):
    view: View
    pool: Pool
    templates: Mapping[str, Json]
    now: datetime

    @abstractmethod
    def scale(self, desired: DesiredVersion) -> Decisions:
        """Move one version in one cluster towards its desired size."""

    def render(self, desired: DesiredVersion, template: Json) -> Manifest | None:
        """The object that keeps a version's pods running, if there is one."""
        return None

    def has_ended(self, desired: DesiredVersion) -> bool:
        """Whether that object may be deleted now, and the pods with it."""
        return False

    def collect_finished_pods(self) -> Decisions:
        """Clean up after pods that no Kubernetes controller cleans up after."""
        yield from ()

    def reconcile(self, state: DesiredState) -> Decisions:
        for desired in state.versions:
            yield from self.scale(desired)
            where = "" if desired.cluster == LOCAL else f" in cluster {desired.cluster}"
            for replica_set in desired.group.replica_sets:
                if replica_set.wanted and replica_set.failure:
                    yield Problem("PodsRefused", f"{desired.version}{where}: {replica_set.failure}")
            if has_pending_pods(desired) and (template := self.templates.get(desired.version)):
                manifest = self.render(desired, template)
                yield from check_references(
                    desired, manifest.body if manifest else template, self.now
                )
