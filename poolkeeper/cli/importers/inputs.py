"""The objects that were given, and how they find each other."""

from collections.abc import Iterator
from dataclasses import dataclass

from poolkeeper.api.kinds import Json, qualified_kind
from poolkeeper.cli.importers.credentials import Sieve
from poolkeeper.cli.importers.fields import Field, Ledger
from poolkeeper.cli.importers.notes import Level
from poolkeeper.cli.manifests.documents import Document

_SERVER_FIELDS = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("finalizers", "ownerReferences", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
# With these, the tool that owns the original would take the pool for its own, and prune it.
_TOOLS_MARKS = (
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
        self.name = _word(metadata.get("name")) or ""
        self.namespace = _word(metadata.get("namespace")) or options.namespace
        self.is_exported = "uid" in metadata
        owners = metadata.get("ownerReferences")
        self.owners = [o for o in owners if isinstance(o, dict)] if isinstance(owners, list) else []
        self.ledger = Ledger(document, f"{kind} {self.name}".strip() or "values")
        self.root = Field(self.ledger, (), body)
        self.used = False
        self.held_up_by: Source | None = None

    def put_back(self, failed: "Source") -> None:
        """Forget its part in a conversion that failed. Another may yet use it."""
        self.used, self.held_up_by = False, failed
        for record in (self.ledger.settled, self.ledger.opened, self.ledger.notes):
            record.clear()

    def peek(self, *keys: str) -> object:
        """A value, whatever the shape of the object, without settling anything."""
        value = self.root.value
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def use(self) -> Field:
        """Its spec. From now on, what is left of the object is reported."""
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
                root.say(Level.DROPPED, f"{', '.join(names)}: the cluster's own records")
        return root["spec"]

    def marks(self) -> Json:
        """Its labels and annotations, but for those that tie it to its present owner."""
        theirs = (*_TOOLS_MARKS, *(["app.kubernetes.io/instance"] if self.is_exported else []))
        found = {}
        for section in ("labels", "annotations"):
            field = self.root["metadata"][section]
            marks = field.mapping()
            if dropped := [key for key in marks if key.startswith(theirs)]:
                field.say(Level.DROPPED, f"{', '.join(dropped)}: they belong to the original")
            if kept := {key: marks[key] for key in marks if key not in dropped}:
                found[section] = kept
        return found


def _word(value: object) -> str | None:
    return (value or None) if isinstance(value, str) else str(value) if type(value) is int else None


@dataclass(frozen=True)
class Inputs:
    sources: list[Source]
    options: Options
    sieve: Sieve

    def beside(self, source: Source, *kinds: str) -> Iterator[Source]:
        """Those of some kinds that are in its namespace, or else that may be applied to it."""
        for kind in kinds:
            found = [other for other in self.sources if other.kind == kind]
            here = [other for other in found if other.namespace == source.namespace]
            names = {other.name for other in here}
            yield from here
            for other in found:
                if None in (other.namespace, source.namespace) and other.name not in names:
                    yield other

    def find(self, source: Source, name: str, *kinds: str) -> Source | None:
        return next((other for other in self.beside(source, *kinds) if other.name == name), None)
