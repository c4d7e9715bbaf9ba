"""Rendering the entries of `spec.resources`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from poolkeeper.api.connection import Connection
from poolkeeper.api.kinds import DEPLOYMENT, WORKER_POOL, Json, Kind, qualified_kind
from poolkeeper.api.names import PoolRef
from poolkeeper.api.pool import Resource
from poolkeeper.plan.resources.pod_template import SpecError, check_depth, check_metadata, expect
from poolkeeper.plan.resources.render import labelled
from poolkeeper.plan.steps import Manifest
from poolkeeper.plan.view import Catalog, Unknown

_TOKEN = re.compile(r"\$\(poolkeeper\.([^()\s]{0,64})\)")
_NAME = re.compile(r"[^/%\s]{1,253}")
_API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+")
# KEDA names an HPA keda-hpa-<name>, and refuses a name for which that is no DNS label.
_LONGEST_NAMES = {"ScaledObject.keda.sh": 54}
_METADATA = {"name", "namespace", "labels", "annotations"}


@dataclass(frozen=True)
class RenderContext:
    """Where an entry is rendered. Under scope Pool, the version is the current one."""

    ref: PoolRef
    cluster: str
    version: str
    connection: Connection | None = None
    keep_one: bool = False
    """A scaler must not take this version to zero."""
    exists: Callable[[Kind, str], bool] = lambda _kind, _name: False

    def tokens(self) -> dict[str, str]:
        names = {
            "pool": self.ref.name,
            "namespace": self.ref.namespace,
            "version": self.version,
            "deployment": self.ref.object_name(self.version),
            "cluster": self.cluster,
        }
        if self.connection:
            names["temporalNamespace"] = self.connection.namespace
            names["temporalDeployment"] = self.connection.deployment_name
        return names


def is_version_scaler(entry: Resource) -> bool:
    """Whether the entry is an autoscaler of a version's Deployment."""
    return any(
        (_is_blank(target) and entry.scope == "Version")
        or "$(poolkeeper.deployment)" in str(target)
        for target in (holder["scaleTargetRef"] for holder in _scaling(entry.template.get("spec")))
    )


def is_pool_scaler(entry: Resource) -> bool:
    targets = [holder["scaleTargetRef"] for holder in _scaling(entry.template.get("spec"))]
    return any(
        _is_blank(t) or (isinstance(t, dict) and t.get("kind") == WORKER_POOL.name) for t in targets
    )


def version_scalers(entries: list[Resource]) -> set[str]:
    """The qualified kinds of the entries that autoscale a version's Deployment."""
    templates = (entry.template for entry in entries if is_version_scaler(entry))
    return {qualified_kind(str(t.get("apiVersion")), str(t.get("kind"))) for t in templates}


def render_resource(
    entry: Resource, context: RenderContext, catalog: Catalog
) -> Manifest | Unknown:
    field = f"spec.resources[{entry.name}].template"
    check_depth(entry.template, field)
    kind = _kind(entry.template, catalog, field)
    if isinstance(kind, Unknown):
        return kind
    version = context.version if entry.scope == "Version" else None
    body = _substitute(entry.template, context.tokens(), field)
    name = _name(entry, kind, body, context, field)
    if spec := expect(body.get("spec"), dict, f"{field}.spec"):
        _fill_selector(spec, kind, context.ref.labels(version))
        _fill_scale_target(spec, entry, context, field)
    return Manifest(context.cluster, kind, labelled(context.ref, kind, name, version, body))


def _kind(template: Json, catalog: Catalog, field: str) -> Kind | Unknown:
    api_version, name = template.get("apiVersion"), template.get("kind")
    if not (isinstance(api_version, str) and _API_VERSION.fullmatch(api_version)):
        raise SpecError(f"{field} needs an apiVersion, such as v1 or policy/v1")
    if not (isinstance(name, str) and name):
        raise SpecError(f"{field} needs a kind")
    if "." in name:
        raise SpecError(
            f"{field}.kind must be a bare name, such as PodDisruptionBudget;"
            " put its group in apiVersion, such as policy/v1"
        )
    qualified = qualified_kind(api_version, name)
    if qualified not in catalog.allowed:
        raise SpecError(
            f"{field}: {qualified} is not an allowed kind; the operator allows"
            f" {', '.join(sorted(catalog.allowed))}, and --allow-kind changes that",
            "KindNotAllowed",
        )
    if isinstance(catalog.served, Unknown):
        return catalog.served
    if qualified not in catalog.served:
        raise SpecError(
            f"{field}: the cluster has no namespaced kind {qualified}; install its CRD",
            "UnknownKind",
        )
    return replace(catalog.served[qualified], api_version=api_version)


def _substitute(value: Any, tokens: dict[str, str], field: str) -> Any:
    """A deep copy with the tokens replaced. A token's value can never add structure."""

    def lookup(match: re.Match[str]) -> str:
        if match[1] not in tokens:
            raise SpecError(f"{field}: {match[0]} is unknown; use one of {', '.join(tokens)}")
        return tokens[match[1]]

    match value:
        case str():
            return _TOKEN.sub(lookup, value)
        case list():
            return [_substitute(item, tokens, field) for item in value]
        case dict():
            return {key: _substitute(item, tokens, field) for key, item in value.items()}
    return value


def _name(entry: Resource, kind: Kind, body: Json, context: RenderContext, field: str) -> str:
    field = f"{field}.metadata"
    metadata = expect(body.get("metadata"), dict, field)
    check_metadata(metadata, field)
    if extra := sorted(key for key in metadata.keys() - _METADATA if metadata[key] is not None):
        raise SpecError(f"{field}.{extra[0]} cannot be set; remove it")
    if metadata.get("namespace") not in (None, "", context.ref.namespace):
        raise SpecError(f"{field}.namespace: objects go in the pool's namespace; remove it")

    per_version = entry.scope == "Version"
    if not (name := metadata.get("name")):
        parts = entry.name, *([context.version] if per_version else [])
        usual, longest = context.ref.object_name(*parts), _LONGEST_NAMES.get(kind.qualified)
        # An object that exists keeps its name.
        is_too_long = longest and len(usual) > longest and not context.exists(kind, usual)
        return (
            context.ref.object_name(*parts, longest=longest) if longest and is_too_long else usual
        )
    if not (isinstance(name, str) and _NAME.fullmatch(name)) or name in (".", ".."):
        raise SpecError(f"{field}.name is not a valid name")
    written = entry.template["metadata"]["name"]
    if per_version and not {"version", "deployment"} & set(_TOKEN.findall(written)):
        raise SpecError(f"{field}.name must hold $(poolkeeper.deployment) under scope Version")
    return name


def _fill_selector(spec: Json, kind: Kind, labels: dict[str, str]) -> None:
    selector = spec.get("selector")
    if kind.qualified == "Service":
        if selector in ({}, {"matchLabels": {}}):
            spec["selector"] = labels
    elif isinstance(selector, dict) and selector.get("matchLabels") == {}:
        selector["matchLabels"] = labels


def _fill_scale_target(spec: Json, entry: Resource, context: RenderContext, field: str) -> None:
    kind, name = WORKER_POOL, context.ref.name
    if is_version_scaler(entry):
        if context.connection is None:
            raise SpecError(
                f"{field}: a scaler on one version's Deployment would remove busy pods;"
                " give it scope Pool and an empty scaleTargetRef"
            )
        if entry.scope != "Version":
            raise SpecError(f"{field}: a scaler on a version's Deployment needs scope Version")
        kind, name = DEPLOYMENT, context.ref.object_name(context.version)
        if context.keep_one:
            _keep_one(spec, str(entry.template["kind"]))
    for holder in _scaling(spec):
        if _is_blank(target := holder["scaleTargetRef"]):
            ours = {"apiVersion": kind.api_version, "kind": kind.name, "name": name}
            if target and any(target.get(key) not in (None, "", ours[key]) for key in ours):
                raise SpecError(
                    f"{field}: scaleTargetRef has no name, and a kind or apiVersion other than"
                    f" {kind.name}'s; remove them, or give it a name"
                )
            holder["scaleTargetRef"] = (target or {}) | ours


def _is_blank(target: Any) -> bool:
    """Whether a `scaleTargetRef` names no target. It may have other keys, as KEDA's does."""
    return target is None or (isinstance(target, dict) and not target.get("name"))


def _keep_one(spec: Json, kind: str) -> None:
    """Give the autoscaler a minimum of one, or it and Poolkeeper would keep undoing each other."""
    if kind == "ScaledObject":
        spec["minReplicaCount"] = spec.get("minReplicaCount") or 1
        spec.pop("idleReplicaCount", None)
    elif spec.get("minReplicas") == 0:
        spec["minReplicas"] = 1


def _scaling(value: Any) -> Iterator[Json]:
    """Every object, at any depth, that has a `scaleTargetRef`."""
    if isinstance(value, dict):
        if "scaleTargetRef" in value:
            yield value
        for child in list(value.values()):
            yield from _scaling(child)
