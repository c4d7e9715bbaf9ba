"""Builds the manifests that the importer prints."""

import re
import unicodedata
from typing import Any

from poolkeeper.api.kinds import API_VERSION, WORKER_POOL, WORKER_REGISTRY, Json
from poolkeeper.api.names import digest
from poolkeeper.cli.importers.fields import NAME, Field, is_variable

MOST_QUEUES = MOST_SCHEDULES = 32

_LONGEST_NAME = 63


def non_empty(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, {}, [])}


def slug(text: str) -> str:
    """The text as a DNS label."""
    if is_variable(text):
        return text
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    clean = re.sub(r"[^a-z0-9]+", "-", "".join(letters).lower()).strip("-")
    if 0 < len(clean) <= _LONGEST_NAME:
        return clean
    return f"{clean[: _LONGEST_NAME - 9].rstrip('-')}-{digest(text)[:8]}".lstrip("-")


def pool_name(name: str, origin: Field) -> str:
    if len(name) <= _LONGEST_NAME and NAME.fullmatch(name):
        return name
    if slug(name) != name:
        origin.warn(f"a pool cannot have this name, so it is called {slug(name)}")
    return slug(name)


def manifest(api_version: str, kind: str, name: str, namespace: str | None, **body: Any) -> Json:
    metadata = non_empty(name=name, namespace=namespace) | body.pop("metadata", {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def pool(name: str, namespace: str | None, meta: Json, **spec: Any) -> Json:
    spec = non_empty(**spec)
    return manifest(API_VERSION, WORKER_POOL.name, name, namespace, metadata=meta, spec=spec)


def registry(name: str, namespace: str | None, meta: Json, **spec: Any) -> Json:
    return manifest(API_VERSION, WORKER_REGISTRY.name, name, namespace, metadata=meta, spec=spec)


def entry_name(name: str, pool: str, taken: list[Json]) -> str:
    """A unique name for an entry of `spec.resources`, without the pool's name as a prefix."""
    base = slug(name.removeprefix(f"{pool}-"))
    names = {entry["name"] for entry in taken}
    candidates = (base, *(slug(f"{base}-{n}") for n in range(2, len(names) + 2)))
    return next(candidate for candidate in candidates if candidate not in names)


def with_counts(spec: Field, taken: Json) -> Json:
    """A scaler's spec, with its replica bounds as numbers even where a chart has quoted them."""
    bounds = ("minReplicas", "maxReplicas", "minReplicaCount", "maxReplicaCount")
    return taken | {key: spec[key].number() for key in bounds if spec[key]}


def seconds(count: int | str | None) -> str | None:
    """A number of seconds as a duration, such as 1h30m."""
    if not isinstance(count, int):
        return count and f"{count}s"
    parts = ((count // 3600, "h"), (count // 60 % 60, "m"), (count % 60, "s"))
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount) or "0s"
