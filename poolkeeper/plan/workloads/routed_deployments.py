"""A Deployment per version whose work a router gives out. Any of its pods can stand for another."""

from dataclasses import dataclass

from poolkeeper.api import keys
from poolkeeper.api.connection import Connection
from poolkeeper.api.kinds import Json
from poolkeeper.api.names import PoolRef
from poolkeeper.api.systems.temporal import connect_pod
from poolkeeper.plan.clusters.placement import divide, hand_over, weights_now
from poolkeeper.plan.resources import render
from poolkeeper.plan.resources.apply import existing
from poolkeeper.plan.resources.entries import version_scalers
from poolkeeper.plan.result import Plan
from poolkeeper.plan.steps import Manifest, Scale
from poolkeeper.plan.view import Pool, View
from poolkeeper.plan.workers import Group, WorkersByVersion
from poolkeeper.plan.workloads.base import DesiredVersion, Sizing, is_running


@dataclass(frozen=True)
class RoutedDeployments:
    """They are not paused, so a change of connection rolls every version's pods in place."""

    connection: Connection | None

    def render(self, ref: PoolRef, order: DesiredVersion, template: Json) -> Manifest | None:
        if self.connection is None:
            return None
        manifest = render.deployment(ref, order.cluster, order.version, template, order.size)
        spec = manifest.body["spec"]
        spec["strategy"]["rollingUpdate"]["maxSurge"] = "25%"
        del spec["template"]["metadata"]["labels"][keys.KEEP]
        connect_pod(spec["template"]["spec"], self.connection, order.version)
        return manifest

    def has_ended(self, order: DesiredVersion) -> bool:
        return False

    def steer(self, plan: Plan, order: DesiredVersion) -> None:
        deployment = order.group.deployment
        if deployment is None or deployment.terminating:
            return
        ours_to_set = order.sizing is Sizing.FIXED or (
            order.sizing is Sizing.SCALED_FROM_ONE and not deployment.replicas
        )
        replicas = order.size if ours_to_set else deployment.replicas
        if replicas != deployment.replicas or deployment.paused:
            plan.add(Scale(order.cluster, deployment, replicas, paused=False))


def orders_for(
    plan: Plan,
    view: View,
    pool: Pool,
    census: WorkersByVersion,
    name: str,
    current: str | None,
    at_least: int,
) -> list[DesiredVersion]:
    """For a version that is to run: one for each cluster that can be seen, and has a part in it."""
    scalers, weights = version_scalers(pool.spec.resources), weights_now(plan, view, pool)
    shares, sizing = divide(max(pool.spec.replicas, at_least), weights), Sizing.FIXED
    if scalers:
        for cluster in (cluster for cluster, weight in weights.items() if weight):
            model = census.group(cluster, current or "").deployment
            shares[cluster] = max(model.replicas if model else shares[cluster], 1)
        # An HPA does not lift a Deployment from zero. Others may put the current one to sleep.
        may_sleep = name == current and scalers != {"HorizontalPodAutoscaler.autoscaling"}
        sizing = Sizing.SCALED if may_sleep else Sizing.SCALED_FROM_ONE

    seen = [cluster for cluster, found in sorted(view.clusters.items()) if not found.unsynced]
    groups = {cluster: census.group(cluster, name) for cluster in seen}
    had = {cluster: g.deployment.replicas for cluster, g in groups.items() if g.deployment}
    ready = shares | {cluster: sum(m.active for m in g.serving) for cluster, g in groups.items()}
    # A scaler decides its own cluster's size, so there one ready worker is enough to take over.
    needed = {c: min(share, 1) for c, share in shares.items()} if scalers else shares
    sizes = hand_over(needed, had, ready)
    orders = []
    for cluster, group in groups.items():
        if size := max(shares.get(cluster, 0), sizes.get(cluster, 0)):
            orders.append(DesiredVersion(cluster, name, size, group, sizing))
        elif cluster in weights or group.deployment or group.members:
            orders.append(stopping(view, pool, cluster, name, group))
    return [o for o in orders if o.cluster in weights or is_running(plan, o) or o.group.footprint]


def stopping(view: View, pool: Pool, cluster: str, name: str, group: Group) -> DesiredVersion:
    """A scaler would raise it from zero again, so the pods wait for that to have gone."""
    kinds = (k for c, k, found in existing(view) if (c, found.version) == (cluster, name))
    scaled = any(kind.qualified in version_scalers(pool.spec.resources) for kind in kinds)
    return DesiredVersion(cluster, name, 0, group, Sizing.LEFT_ALONE if scaled else Sizing.FIXED)
