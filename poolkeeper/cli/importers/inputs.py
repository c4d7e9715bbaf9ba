"""The input objects, and lookups between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from poolkeeper.api.kinds import Json, qualified_kind
from poolkeeper.cli.importers.credentials import Redactor
from poolkeeper.cli.importers.fields import Field, FieldUsage
from poolkeeper.cli.importers.redaction import redact
from poolkeeper.cli.manifests.documents import Document

_SERVER_FIELDS = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("finalizers", "ownerReferences", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
_TARGETS = ("scaleTargetRef", "workerDeploymentRef", "temporalWorkerDeploymentRef")
# With these labels or annotations, the original's deployment tool would prune the pool.
_OWNERSHIP_KEYS = (
    *("kubectl.kubernetes.io/", "deployment.kubernetes.io/", "autoscaling.alpha.kubernetes.io/"),
    *("meta.helm.sh/", "helm.sh/chart", "app.kubernetes.io/managed-by", "kapp.k14s.io/"),
    *("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "objectset.rio.cattle.io/"),
    *("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"),
    *("actions.github.com/", "runner-scale-set-id", "temporal.io/", "poolkeeper.dev/"),
)


@dataclass(frozen=True)
class Options:
    namespace: str | None = None
    release: str | None = None
    webhook_secret: str | None = None


class Source:
    """One object of the input."""

    def __init__(self, document: Document, options: Options) -> None:
        body = document.body
        metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
        kind = str(body.get("kind") or "")
        self.kind = qualified_kind(str(body.get("apiVersion") or ""), kind) if kind else ""
        self.name = _as_name(metadata.get("name")) or ""
        self.namespace = _as_name(metadata.get("namespace")) or options.namespace
        self.is_exported = "uid" in metadata
        owners = metadata.get("ownerReferences")
        self.owners = [o for o in owners if isinstance(o, dict)] if isinstance(owners, list) else []
        self.usage = FieldUsage(document, f"{redact(kind)} {redact(self.name)}".strip() or "values")
        self.root = Field(self.usage, (), body)
        self.used = False
        self.blocked_by: Source | None = None

    def roll_back(self, failed: "Source") -> None:
        """Undo this object's part in a failed conversion, so that another conversion can use it."""
        self.used, self.blocked_by = False, failed
        for record in (self.usage.handled, self.usage.opened, self.usage.notes):
            record.clear()

    def peek(self, *keys: str) -> object:
        """A nested value, or None. The field is not recorded as handled."""
        value = self.root.value
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def use(self) -> Field:
        """Mark the object as converted, so its unhandled fields are reported. Returns its spec."""
        root, metadata = self.root, self.root["metadata"]
        if not self.used:
            self.used = True
            metadata["name"].required()
            for key in ("name", "namespace"):
                metadata[key].name()
            for key in ("apiVersion", "kind"):
                root[key].text()
            recorded = [metadata[key] for key in _SERVER_FIELDS] + [root["status"]]
            if names := [".".join(map(str, field.at)) for field in recorded if field.take()]:
                root.note_dropped(f"{', '.join(names)}: the cluster's own records")
        return root["spec"]

    def metadata(self) -> Json:
        """The object's labels and annotations, except those that tie it to its present owner."""
        prefixes = (*_OWNERSHIP_KEYS, *(["app.kubernetes.io/instance"] if self.is_exported else []))
        found = {}
        for section in ("labels", "annotations"):
            field = self.root["metadata"][section]
            values = field.mapping()
            if dropped := [key for key in values if key.startswith(prefixes)]:
                field.note_dropped(f"{', '.join(dropped)}: they belong to the original")
            if kept := {key: values[key] for key in values if not key.startswith(prefixes)}:
                found[section] = kept
        return found


def _as_name(value: object) -> str | None:
    return (value or None) if isinstance(value, str) else str(value) if type(value) is int else None


_ByNamespace = dict[str | None, list[Source]]


class Inputs:
    """Lookups cost the same however many objects there are."""

    def __init__(self, sources: list[Source], options: Options, redactor: Redactor) -> None:
        self.sources, self.options, self.redactor = sources, options, redactor
        self.offered: dict[Source, None] = {}
        """The objects that lookups have returned, and that no conversion had used by then."""
        self._named: dict[tuple[str, str], _ByNamespace] = {}
        self._targeting: dict[tuple[str, str], _ByNamespace] = {}
        for source in sources:
            target = next(filter(None, (source.peek("spec", key, "name") for key in _TARGETS)), "")
            for index, name in ((self._named, source.name), (self._targeting, str(target))):
                by_namespace = index.setdefault((source.kind, name), {})
                by_namespace.setdefault(source.namespace, []).append(source)

    def find(self, source: Source, name: str, *kinds: str) -> Source | None:
        return next(self._near(source, self._named, name, kinds), None)

    def targeting(self, source: Source, *kinds: str) -> list[Source]:
        """The objects of these kinds whose target has the source's name."""
        return list(self._near(source, self._targeting, source.name, kinds))

    def _near(
        self,
        source: Source,
        index: dict[tuple[str, str], _ByNamespace],
        name: str,
        kinds: tuple[str, ...],
    ) -> Iterator[Source]:
        """The objects that are in the source's namespace, or may be applied to it."""
        here = source.namespace
        for kind in kinds:
            found = index.get((kind, name), {})
            others = (namespace for namespace in found if namespace) if here is None else [None]
            for other in (o for ns in chain([here], others) for o in found.get(ns, ())):
                if other.namespace == here or here not in self._named[kind, other.name]:
                    if not other.used:
                        self.offered[other] = None
                    yield other
