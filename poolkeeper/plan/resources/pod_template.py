"""From the user's pod template to the pods that run."""

import re
from typing import Any

from poolkeeper.api import keys
from poolkeeper.api.kinds import GROUP, Json
from poolkeeper.api.model import MAX_DEPTH, is_too_deep
from poolkeeper.api.names import PoolRef, default_version, digest
from poolkeeper.api.pool import PoolSpec
from poolkeeper.plan.resources.repeats import unmergeable, without_repeats

_OUR_VARIABLES = ("POOLKEEPER_POOL", "POOLKEEPER_VERSION", "POOLKEEPER_WORKER_ID")
_QUANTITY = re.compile(r"[+-]?[0-9.]+([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?")
_CONTAINER_LISTS = ("initContainers", "containers")


class SpecError(Exception):
    """A mistake in a pool's spec. The message names the field, and never quotes a value."""

    def __init__(self, message: str, reason: str = "InvalidSpec") -> None:
        super().__init__(message)
        self.reason = reason


def version_of(spec: PoolSpec) -> str:
    """The version that a spec asks for. Raises if its template cannot be rendered."""
    _check(spec.template)
    if spec.is_one_shot and spec.template["spec"].get("restartPolicy") not in (None, "Never"):
        raise SpecError("spec.template.spec.restartPolicy must be Never for OneShot; remove it")
    image = spec.template["spec"]["containers"][0].get("image")
    return spec.version or default_version(str(image or ""), digest(spec.template))


def render_pod(ref: PoolRef, version: str, template: Json) -> Json:
    """The result shares its unchanged parts with the template, so neither may be modified."""
    metadata, spec = dict(template.get("metadata") or {}), without_repeats(template["spec"])
    ours = ref.labels(version) | {keys.ATTACHED: "true", keys.KEEP: "true"}
    metadata["labels"] = (metadata.get("labels") or {}) | ours

    pool, version_name, worker_id = _OUR_VARIABLES
    variables = [
        {"name": pool, "value": ref.name},
        {"name": version_name, "value": version},
        {"name": worker_id, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
    ]
    for key in _CONTAINER_LISTS:
        if containers := spec.get(key):
            # Poolkeeper's go first, so that the user's own can refer to them as $(POOLKEEPER_POOL).
            spec[key] = [c | {"env": [*variables, *(c.get("env") or ())]} for c in containers]
    return template | {"metadata": metadata, "spec": spec}


def renumber_env_indexes(error: str) -> str:
    """The API server's error counts Poolkeeper's variables too, which the user never wrote."""
    return re.sub(r"\.env\[(\d+)\]", lambda m: f".env[{int(m[1]) - len(_OUR_VARIABLES)}]", error)


def expect(value: Any, shape: type[dict[Any, Any] | list[Any]], field: str) -> Any:
    """`value`, or an empty one if it is missing."""
    if value is None:
        return shape()
    if not isinstance(value, shape):
        raise SpecError(f"{field} must be {'a list' if shape is list else 'an object'}")
    return value


def check_depth(value: Any, field: str) -> None:
    if is_too_deep(value):
        raise SpecError(f"{field} is nested more than {MAX_DEPTH} levels deep; flatten it")


def check_metadata(metadata: Json, field: str) -> None:
    for section in ("labels", "annotations"):
        for key in expect(metadata.get(section), dict, f"{field}.{section}"):
            if key.startswith(f"{GROUP}/"):
                raise SpecError(f"{field}.{section}: {key} is Poolkeeper's to set; remove it")


def _check(template: Json) -> None:
    """Check only what rendering relies on. The API server checks the rest in a dry run."""
    field = "spec.template"
    check_depth(template, field)
    check_metadata(expect(template.get("metadata"), dict, f"{field}.metadata"), f"{field}.metadata")
    spec = expect(template.get("spec"), dict, f"{field}.spec")
    if not spec.get("containers"):
        raise SpecError(f"{field}.spec.containers must list at least one container")
    for key in _CONTAINER_LISTS:
        for index, container in enumerate(expect(spec.get(key), list, f"{field}.spec.{key}")):
            _check_container(container, f"{field}.spec.{key}[{index}]")


def _check_container(container: Any, field: str) -> None:
    if not isinstance(container, dict):
        raise SpecError(f"{field} must be an object")
    # The server refuses a bad quantity without saying which.
    resources = expect(container.get("resources"), dict, f"{field}.resources")
    for section in ("limits", "requests"):
        where = f"{field}.resources.{section}"
        for name, amount in expect(resources.get(section), dict, where).items():
            if not _QUANTITY.fullmatch(str(amount).strip()):
                raise SpecError(f"{where}.{name} must be a quantity, such as 500m, 1G or 1Gi")
    for index, variable in enumerate(expect(container.get("env"), list, f"{field}.env")):
        name = expect(variable, dict, f"{field}.env[{index}]").get("name")
        if name in _OUR_VARIABLES:
            raise SpecError(f"{field}.env[{index}]: {name} is Poolkeeper's to set; remove it")
    if problem := unmergeable(container):
        raise SpecError(f"{field}.{problem}")
