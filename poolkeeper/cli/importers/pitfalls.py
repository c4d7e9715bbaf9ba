"""Notes on what is carried over unchanged, but works against a pool."""

from collections.abc import Iterator

from poolkeeper.api import keys
from poolkeeper.api.kinds import WORKER_POOL, WORKER_REGISTRY, Json
from poolkeeper.cli.importers.fields import Field


def note_pitfalls(manifests: list[Json], origin: Field) -> None:
    """The manifests are those that one object has become."""
    registries = [found["spec"] for found in manifests if found["kind"] == WORKER_REGISTRY.name]
    secrets = {name for spec in registries for name in _secrets(spec)}
    for pool in (found["spec"] for found in manifests if found["kind"] == WORKER_POOL.name):
        entries = pool.get("resources", ())
        scalers = [e["name"] for e in entries if "scaleTargetRef" in e["template"].get("spec", {})]
        if len(scalers) > 1:
            origin.todo(
                f"the pool has {len(scalers)} scalers in spec.resources, {' and '.join(scalers)},"
                " which would undo each other's work; keep one"
            )
        for text in (*_evictable(pool["template"]), *_shared_secrets(pool["template"], secrets)):
            origin.warn(text)


def _secrets(settings: Json) -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from [value["name"]] if key == "secretRef" else _secrets(value)


def _evictable(template: Json) -> Iterator[str]:
    annotations = template.get("metadata", {}).get("annotations", {})
    for key, protecting in keys.DO_NOT_DISTURB.items():
        if annotations.get(key, protecting) != protecting:
            yield (
                f"the pods' annotation {key} lets a node autoscaler choose a busy pod's node, and"
                " drain.protectBusy does not overwrite it; remove it"
            )


def _shared_secrets(template: Json, secrets: set[str]) -> Iterator[str]:
    pod = template["spec"]
    for container in (*pod.get("initContainers", ()), *pod["containers"]):
        sources = container.get("envFrom")
        for source in sources if isinstance(sources, list) else ():
            reference = source.get("secretRef") if isinstance(source, dict) else None
            if isinstance(reference, dict) and str(reference.get("name")) in secrets:
                yield (
                    f"container {container.get('name')} has the Secret {reference['name']} in"
                    " envFrom, and that is the registry's too, so jobs can read the keys that are"
                    " meant for the operator; name only the keys that they need, with secretKeyRef"
                )
