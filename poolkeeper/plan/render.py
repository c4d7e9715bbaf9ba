"""The objects that every pool has, and the marks that all rendered objects carry."""

from poolkeeper.api import marks
from poolkeeper.api.kinds import CONFIG_MAP, CONTROLLER_REVISION, DEPLOYMENT, Json, Kind
from poolkeeper.api.names import LOCAL, PoolRef
from poolkeeper.plan.steps import Manifest
from poolkeeper.plan.template import render_pod


def marked(ref: PoolRef, kind: Kind, name: str, version: str | None, body: Json) -> Json:
    metadata = body.get("metadata") or {}
    stamp = {marks.RENDERED_AS: f"{kind.name}/{name}"}
    return body | {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": metadata
        | {
            "name": name,
            "namespace": ref.namespace,
            "labels": (metadata.get("labels") or {}) | ref.labels(version),
            "annotations": (metadata.get("annotations") or {}) | stamp,
        },
    }


def anchor(ref: PoolRef, cluster: str, *, routed: bool = False) -> Manifest:
    """Owns all that the pool renders in a cluster, and has no owner itself.

    So a foreground deletion of the pool cannot take pods that have not drained, and an object
    whose creation lands after the cleanup is collected with it.
    """
    body = {"data": {marks.ORPHANED: "false"} | ({marks.ROUTED: "true"} if routed else {})}
    return Manifest(cluster, CONFIG_MAP, marked(ref, CONFIG_MAP, ref.anchor, None, body))


def revision(ref: PoolRef, version: str, template: Json) -> Manifest:
    """A version's template. It is stored only once the API server would take a Deployment of it."""
    body = {"revision": 1, "data": {"template": template}}
    body = marked(ref, CONTROLLER_REVISION, ref.object_name(version), version, body)
    return Manifest(
        LOCAL, CONTROLLER_REVISION, body, precheck=deployment(ref, LOCAL, version, template, 0)
    )


def deployment(ref: PoolRef, cluster: str, version: str, template: Json, size: int) -> Manifest:
    spec = {
        "selector": {"matchLabels": ref.labels(version) | {marks.ATTACHED: "true"}},
        "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": render_pod(ref, version, template),
    }
    body = marked(ref, DEPLOYMENT, ref.object_name(version), version, {"spec": spec})
    return Manifest(cluster, DEPLOYMENT, body, first_replicas=size)
