"""A Deployment per version, where a router gives work to whole versions.

Poolkeeper cannot tell which of these pods are busy, so the ReplicaSet picks the pods to remove.
The Deployments are not paused, so a changed connection rolls every version's pods in place.
"""

from poolkeeper.api import keys
from poolkeeper.api.kinds import Json
from poolkeeper.plan.desired import DesiredVersion, Sizing
from poolkeeper.plan.resources import render
from poolkeeper.plan.result import Decisions
from poolkeeper.plan.steps import Manifest, Scale
from poolkeeper.plan.workloads.base import Workload


class RoutedDeployments(Workload):
    def render(self, desired: DesiredVersion, template: Json) -> Manifest | None:
        connection, connect_pod = self.pool.status.connection, self.pool.profile.system.connect_pod
        if connection is None or connect_pod is None:
            return None
        ref, version = self.view.ref, desired.version
        manifest = render.deployment(ref, desired.cluster, version, template, desired.size)
        spec = manifest.body["spec"]
        spec["strategy"]["rollingUpdate"]["maxSurge"] = "25%"
        del spec["template"]["metadata"]["labels"][keys.KEEP]
        connect_pod(spec["template"]["spec"], connection, version)
        return manifest

    def scale(self, desired: DesiredVersion) -> Decisions:
        deployment = desired.group.deployment
        if deployment is None or deployment.terminating:
            return
        must_wake = desired.sizing is Sizing.SCALED_FROM_ONE and not deployment.replicas
        is_ours = desired.sizing is Sizing.FIXED or must_wake
        replicas = desired.size if is_ours else deployment.replicas
        if replicas != deployment.replicas or deployment.paused:
            yield Scale(desired.cluster, deployment, replicas, paused=False)
