"""The workload for each kind that a profile can name."""

from collections.abc import Mapping
from datetime import datetime

from poolkeeper.api.kinds import Json
from poolkeeper.plan.profile import WorkloadKind
from poolkeeper.plan.view import Pool, View
from poolkeeper.plan.workloads.base import Workload
from poolkeeper.plan.workloads.deployments import Deployments
from poolkeeper.plan.workloads.one_shot import BarePods
from poolkeeper.plan.workloads.routed_deployments import RoutedDeployments

_WORKLOADS: dict[WorkloadKind, type[Workload]] = {
    WorkloadKind.DEPLOYMENT: Deployments,
    WorkloadKind.ROUTED_DEPLOYMENT: RoutedDeployments,
    WorkloadKind.BARE_PODS: BarePods,
}


def workload_of(view: View, pool: Pool, templates: Mapping[str, Json], now: datetime) -> Workload:
    return _WORKLOADS[pool.profile.workload](view, pool, templates, now)
