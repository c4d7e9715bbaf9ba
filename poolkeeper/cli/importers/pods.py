"""Reads and edits pod templates."""

from poolkeeper.api.kinds import Json
from poolkeeper.cli.importers.fields import Field
from poolkeeper.cli.importers.manifests import non_empty

_RESERVED_KEYS = ("poolkeeper.dev/", "kubectl.kubernetes.io/last-applied-configuration")


def pod_template(template: Field) -> Json:
    if not template["spec"]["containers"]:
        template["spec"]["containers"].refuse(
            "is missing; if this is a Kustomize patch, import the output of kustomize build"
        )
    return non_empty(metadata=pod_metadata(template["metadata"]), spec=pod_spec(template["spec"]))


def pod_metadata(metadata: Field) -> Json:
    sections: Json = {"labels": {}, "annotations": {}}
    for section, copied in sections.items():
        for key, field in metadata[section].members().items():
            if key.startswith(_RESERVED_KEYS):
                field.drop("a pool's template cannot have it")
            elif field.value is not None:
                copied[key] = field.take() if isinstance(field.value, str) else _as_text(field)
    return non_empty(**sections)


def _as_text(field: Field) -> str:
    return str(field.take()).lower() if isinstance(field.value, bool) else field.text() or ""


def pod_spec(spec: Field) -> Json:
    pod = {key: field.take() for key, field in spec.members().items() if field.value is not None}
    for key in pod.keys() & {"containers", "initContainers"}:
        pod[key] = [container(item) for item in spec[key]]
    if "volumes" in pod:
        pod["volumes"] = spec["volumes"].mappings()
    if pod.pop("ephemeralContainers", None):
        spec["ephemeralContainers"].note_dropped("no template can have them")
    return pod


def container(field: Field) -> Json:
    """A container, after a type check of the parts that converters edit later."""
    for key in ("name", "image"):
        field[key].text()
    for key in ("command", "args"):
        list(field[key])
    found = {key: value for key, value in field.mapping().items() if value is not None}
    for key in found.keys() & {"env", "volumeMounts"}:
        found[key] = field[key].mappings()
    if "env" in found:
        # Kubernetes uses the last value of a variable, and server-side apply refuses repeats.
        latest = {str(variable.get("name")): variable for variable in found["env"]}
        if len(latest) < len(found["env"]):
            field["env"].note_dropped("all but the last value of a repeated variable")
            found["env"] = [v for v in found["env"] if v is latest[str(v.get("name"))]]
    for variable in found.get("env", ()):
        # Helm values often leave these unquoted, and the API server takes only text.
        if isinstance(value := variable.get("value"), bool | int | float):
            variable["value"] = str(value).lower()
    return found


def named(items: list[Json] | None, name: str) -> Json | None:
    return next((item for item in items or () if item.get("name") == name), None)


def add(holder: Json, key: str, *items: Json, by: str = "name") -> None:
    """Append to a list those items that the user has not given already."""
    for item in items:
        if not any(other.get(by) == item[by] for other in holder.setdefault(key, [])):
            holder[key].append(item)


def set_env(container: Json, **values: str) -> None:
    add(container, "env", *({"name": name, "value": value} for name, value in values.items()))


def mount(container: Json, volume: str, path: str, **options: object) -> None:
    add(container, "volumeMounts", {"name": volume, "mountPath": path, **options}, by="mountPath")


def from_secret(variable: str, secret: str, key: str) -> Json:
    return {"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
