"""Converts the input documents into manifests, and into notes for the user."""

import unicodedata
from collections.abc import Callable, Iterator

from pydantic import ValidationError

from poolkeeper.api.kinds import WORKER_POOL, WORKER_REGISTRY, Json
from poolkeeper.api.pool import PoolSpec
from poolkeeper.api.registry import RegistrySpec
from poolkeeper.cli.importers import deployment, scalers
from poolkeeper.cli.importers.arc import (
    helm_values,
    runner_autoscaler,
    runner_deployment,
    scale_set,
)
from poolkeeper.cli.importers.credentials import Redactor
from poolkeeper.cli.importers.fields import Field, Unconvertible, field_path, is_variable
from poolkeeper.cli.importers.inputs import Inputs, Options, Source
from poolkeeper.cli.importers.notes import Level, Note
from poolkeeper.cli.importers.pitfalls import note_pitfalls
from poolkeeper.cli.importers.temporal import connection, resource_template, worker_deployment
from poolkeeper.cli.manifests import yaml_text
from poolkeeper.cli.manifests.documents import HELM_ACTION, HELM_ADVICE, Document
from poolkeeper.plan.resources.pod_template import SpecError, version_of

Converter = Callable[[Source, Inputs], list[Json]]

_CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(worker_deployment.KINDS, worker_deployment.convert),
    scale_set.KIND: scale_set.convert,
    runner_deployment.KIND: runner_deployment.convert,
    deployment.KIND: deployment.convert,
}
_DEPENDENT_KINDS = (resource_template.KIND, runner_autoscaler.KIND, *scalers.KINDS)
_RENAMED = {old: new for new, old in (worker_deployment.KINDS, connection.KINDS)}


def convert(documents: list[Document], options: Options) -> tuple[list[Json], list[Note]]:
    given = [Source(document, options) for document in documents]
    redactor = Redactor(document.body for document in documents)
    inputs = Inputs(list(_distinct(given)), options, redactor)
    output: dict[tuple[str, ...], Json] = {}
    for source in inputs.sources:
        if converter := _converter(source):
            _attempt(converter, source, inputs, output)
    for source in inputs.sources:
        if source.kind in connection.KINDS and not (source.used or source.blocked_by):
            _attempt(connection.convert_alone, source, inputs, output)
    for source in inputs.sources:
        _report_unused(source)
    return list(output.values()), [note for source in given for note in source.usage.notes]


def _distinct(sources: list[Source]) -> Iterator[Source]:
    """One source for each object. If both the old and the new kind name are given, the new wins."""
    kinds = {*_CONVERTERS, *_DEPENDENT_KINDS, *connection.KINDS, connection.CLUSTER_KIND}
    first: dict[object, Source] = {}
    for source in sorted(sources, key=lambda source: source.kind in _RENAMED):
        identity = _RENAMED.get(source.kind, source.kind), source.namespace, source.name
        other = first.setdefault(identity, source) if source.kind in kinds else source
        position = other.usage.document.position()
        if other is source:
            yield source
        elif other.kind != source.kind or other.peek("spec") == source.peek("spec"):
            source.root.note(Level.SKIPPED, f"it is also at {position}, which is used")
        else:
            source.root.note(
                Level.ERROR,
                f"it differs from its duplicate at {position}, which is used; import one"
                " environment at a time, or the output of kustomize build",
            )


def _converter(source: Source) -> Converter | None:
    if source.kind == deployment.KIND and deployment.is_managed(source):
        return None
    return helm_values.convert if helm_values.find(source) else _CONVERTERS.get(source.kind)


def _attempt(
    converter: Converter, source: Source, inputs: Inputs, output: dict[tuple[str, ...], Json]
) -> None:
    """All of a source's manifests are added to the output, or none."""
    unused = inputs.offered = {source: None}
    try:
        _refuse_templates(source)
        converted = converter(source, inputs)
        involved = [other for other in unused if other.used]
        for other in involved:
            _refuse_templates(other)
        note_pitfalls(converted, source.root)
        for manifest in converted:
            _finish(manifest, source, inputs.redactor)
            if output.get(_identity(manifest), manifest) != manifest:
                kind, _, name = _identity(manifest)
                source.root.refuse(f"another object has already become the {kind} {name}")
    except Unconvertible as error:
        for other in (source, *(other for other in unused if other.used)):
            other.roll_back(source)
        source.usage.notes.append(error.note)
        return
    output.update({_identity(manifest): manifest for manifest in converted})
    if variables := sorted(set(yaml_text.VARIABLE.findall(str(converted)))):
        names = ", ".join(dict.fromkeys(v if v[2:-1].isidentifier() else "${…}" for v in variables))
        source.root.warn(f"kept {names}; expand the output as you did the input")


def _identity(manifest: Json) -> tuple[str, ...]:
    return manifest["kind"], manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]


def _refuse_templates(source: Source) -> None:
    """A template whose actions are all inside strings is valid YAML."""
    for field in source.root.strings():
        if HELM_ACTION.search(field.value):
            field.refuse(HELM_ADVICE)


def _finish(manifest: Json, source: Source, redactor: Redactor) -> None:
    advice: list[str] = []
    if manifest["kind"] == WORKER_POOL.name:
        secret = f"{manifest['metadata']['name']}-env"
        advice += redactor.move_to_secret(manifest["spec"]["template"]["spec"], secret)
    advice += redactor.redact_in_place(manifest)
    for text in advice:
        source.root.todo(text)
    if problem := _problem(manifest):
        source.root.refuse(f"its {manifest['kind']} would be refused: {problem}")


def _problem(manifest: Json) -> str | None:
    try:
        if manifest["kind"] == WORKER_POOL.name:
            version_of(PoolSpec.model_validate(manifest["spec"]))
        elif manifest["kind"] == WORKER_REGISTRY.name:
            RegistrySpec.model_validate(manifest["spec"])
    except ValidationError as errors:
        for error in errors.errors():
            if not is_variable(error["input"]):
                return f"{field_path(('spec', *error['loc']))}: {error['msg']}"
    except SpecError as error:
        return None if yaml_text.VARIABLE.search(str(manifest["spec"])) else str(error)
    return None


def _misspelt(kind: str) -> str | None:
    """The known kind that differs from this one only in how it is typed, or by its group."""
    name, _, group = unicodedata.normalize("NFKC", kind).lower().partition(".")
    name, group = name.strip(), group.strip(". ")
    for known in (*_CONVERTERS, *_DEPENDENT_KINDS, *connection.KINDS):
        its_name, _, its_group = known.lower().partition(".")
        if kind != known and name == its_name and group in ("", "extensions", its_group):
            return known
    return None


def _advice_on(field: Field, source: Source) -> str:
    if helm_values.is_about_the_release(field, source):
        return "it is about the Helm release, and a pool needs none"
    return "unknown here, or without effect; if it matters, set its equivalent in the pool by hand"


def _report_unused(source: Source) -> None:
    if source.used:
        for field in source.root.leftovers():
            field.note_dropped(_advice_on(field, source))
    elif source.blocked_by:
        if source.blocked_by is not source:
            source.root.note(Level.SKIPPED, f"{source.blocked_by.usage.subject} has an error")
    elif source.kind == deployment.KIND or (source.owners and source.kind in scalers.KINDS):
        source.root.note(Level.SKIPPED, "another controller created it")
    elif source.kind in _DEPENDENT_KINDS:
        source.root.note(Level.SKIPPED, "its target is in no file; import the two together")
    elif source.kind == "RunnerSet.actions.summerwind.dev":
        source.root.note(Level.SKIPPED, "a pool has no StatefulSet's volumes; write it by hand")
    elif meant := _misspelt(source.kind):
        source.root.warn(f"is skipped; if it is a {meant}, fix its kind or apiVersion")
    elif source.kind:
        source.root.note(Level.SKIPPED, "not a kind that becomes a pool; keep it as it is")
    elif source.peek("apiVersion") and source.peek("spec"):
        source.root.warn("is skipped, because it has no kind")
    else:
        source.root.note(Level.SKIPPED, "neither a Kubernetes object nor a scale set's Helm values")
