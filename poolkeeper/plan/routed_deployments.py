"""A Deployment per version whose work a router gives out. Any of its pods can stand for another."""

from dataclasses import dataclass

from poolkeeper.api import marks
from poolkeeper.api.kinds import Json
from poolkeeper.api.names import LOCAL, PoolRef
from poolkeeper.api.registry import API_KEY, CA_CERT, CLIENT_CERT, CLIENT_KEY
from poolkeeper.api.status import Connection
from poolkeeper.plan import render
from poolkeeper.plan.census import Census
from poolkeeper.plan.plan import Plan
from poolkeeper.plan.resources import version_scalers
from poolkeeper.plan.routing import VersionState
from poolkeeper.plan.steps import Manifest, Scale
from poolkeeper.plan.view import Pool
from poolkeeper.plan.workload import Order, Sizing

_VOLUME = "temporal-tls"
_FOLDER = "/etc/temporal/tls"
_PATHS = {
    CLIENT_CERT: "TEMPORAL_TLS_CLIENT_CERT_PATH",
    CLIENT_KEY: "TEMPORAL_TLS_CLIENT_KEY_PATH",
    CA_CERT: "TEMPORAL_TLS_SERVER_CA_CERT_PATH",
}


@dataclass(frozen=True)
class RoutedDeployments:
    """They are not paused, so a change of connection rolls every version's pods in place."""

    connection: Connection | None

    def render(self, ref: PoolRef, order: Order, template: Json) -> Manifest | None:
        if self.connection is None:
            return None
        manifest = render.deployment(ref, order.cluster, order.version, template, order.size)
        spec = manifest.body["spec"]
        spec["strategy"]["rollingUpdate"]["maxSurge"] = "25%"
        del spec["template"]["metadata"]["labels"][marks.KEEP]
        _connect(spec["template"]["spec"], self.connection, order.version)
        return manifest

    def steer(self, plan: Plan, order: Order) -> None:
        deployment = order.group.deployment
        if deployment is None or deployment.terminating:
            return
        ours_to_set = order.sizing is Sizing.FIXED or (
            order.sizing is Sizing.SCALED_FROM_ONE and not deployment.replicas
        )
        replicas = order.size if ours_to_set else deployment.replicas
        if replicas != deployment.replicas or deployment.paused:
            plan.add(Scale(order.cluster, deployment, replicas, paused=False))


def order_for(
    pool: Pool, census: Census, name: str, current: str | None, state: VersionState, wanted: bool
) -> Order:
    """For a version that is to run."""
    group, scalers = census.group(LOCAL, name), version_scalers(pool.spec.resources)
    is_current = state is VersionState.CURRENT
    if not scalers:
        has_pinned_work = not (wanted or is_current)
        return Order(LOCAL, name, max(pool.spec.replicas, int(has_pinned_work)), group)
    model = census.group(LOCAL, current or "").deployment
    size = max(model.replicas if model else pool.spec.replicas, 1)
    # An HPA does not lift a Deployment from zero. Other scalers may put the current one to sleep.
    may_sleep = is_current and scalers != {"HorizontalPodAutoscaler.autoscaling"}
    return Order(LOCAL, name, size, group, Sizing.SCALED if may_sleep else Sizing.SCALED_FROM_ONE)


def _connect(pod: Json, connection: Connection, version: str) -> None:
    """The variables and mounts of temporal-worker-controller, so that its images run unchanged."""
    files = [key for key in connection.secret_keys if key in _PATHS]
    values = {
        "TEMPORAL_ADDRESS": connection.address,
        "TEMPORAL_NAMESPACE": connection.namespace,
        "TEMPORAL_DEPLOYMENT_NAME": connection.deployment_name,
        "TEMPORAL_WORKER_BUILD_ID": version,
        "TEMPORAL_TLS": "true" if connection.tls else None,
        "TEMPORAL_TLS_SERVER_NAME": connection.server_name,
        **{_PATHS[key]: f"{_FOLDER}/{key}" for key in files},
    }
    variables: list[Json] = [{"name": k, "value": value} for k, value in values.items() if value]
    if API_KEY in connection.secret_keys:
        source = {"secretKeyRef": {"name": connection.secret_name, "key": API_KEY}}
        variables.append({"name": "TEMPORAL_API_KEY", "valueFrom": source})

    for container in pod["containers"]:
        container["env"] = _with(variables, container.get("env"), "name")
        if files:
            mount = {"name": _VOLUME, "mountPath": _FOLDER, "readOnly": True}
            container["volumeMounts"] = _with([mount], container.get("volumeMounts"), "mountPath")
    if files:
        items = [{"key": key, "path": key} for key in files]
        volume = {"name": _VOLUME, "secret": {"secretName": connection.secret_name, "items": items}}
        pod["volumes"] = _with([volume], pod.get("volumes"), "name")


def _with(ours: list[Json], theirs: list[Json] | None, key: str) -> list[Json]:
    """Where both have an entry, ours wins."""
    taken = {entry[key] for entry in ours}
    return [*ours, *(entry for entry in theirs or () if entry.get(key) not in taken)]
