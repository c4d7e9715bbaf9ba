"""temporal-worker-controller's WorkerResourceTemplate, as an entry of `spec.resources`."""

import re
from typing import Any

from poolkeeper.api.kinds import DEFAULT_ALLOWED_KINDS, Json, qualified_kind
from poolkeeper.cli.importers.fields import Field, either
from poolkeeper.cli.importers.inputs import Inputs, Source
from poolkeeper.cli.importers.keda import scaled_object
from poolkeeper.cli.importers.keda.queues import Target
from poolkeeper.cli.importers.manifests import entry_name, non_empty, with_counts
from poolkeeper.cli.importers.pods import pod_metadata
from poolkeeper.cli.importers.scalers import Scaling, check_room

KIND = "WorkerResourceTemplate.temporal.io"

_REFERENCES = ("workerDeploymentRef", "temporalWorkerDeploymentRef")
# Metrics spell the deployment with an underscore, where Temporal's API has a slash.
_METRIC_LABELS = {
    "temporal_worker_deployment_name": "$(poolkeeper.namespace)_$(poolkeeper.pool)",
    "temporal_worker_build_id": "$(poolkeeper.version)",
    "temporal_namespace": "$(poolkeeper.temporalNamespace)",
}
_TRIGGER_BLANKS = {
    "workerDeploymentName": "$(poolkeeper.temporalDeployment)",
    "workerDeploymentBuildId": "$(poolkeeper.version)",
    "namespace": "$(poolkeeper.temporalNamespace)",
}
_DEPLOYMENT = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "$(poolkeeper.deployment)"}
_TOKEN = re.compile(r"\{\{\s*(\w+)\s*\}\}")


def convert_all(worker: Source, target: Target, inputs: Inputs) -> Scaling:
    """The entries of `spec.resources`, and `spec.autoscale` if it can replace the only scaler."""
    sources = inputs.targeting(worker, KIND)
    check_room(sources, worker)
    scalers = [
        s for s in sources if s.peek("spec", "template", "spec", "scaleTargetRef") is not None
    ]
    found: list[Json] = []
    autoscale = None
    for source in sources:
        spec = source.use()
        either(*(spec[key] for key in _REFERENCES))["name"].take()
        for section in ("labels", "annotations"):
            source.root["metadata"][section].drop("an entry of spec.resources has none")
        if spec["template"]["kind"].required() == "Secret":
            spec["template"].drop("a Secret is not printed; create one that all versions share")
        elif scalers == [source] and (converted := _as_autoscale(spec["template"], target)):
            autoscale = converted
        else:
            name, template = (
                entry_name(source.name, worker.name, found),
                _template(spec["template"]),
            )
            found.append({"name": name, "scope": "Version", "template": template})
    return Scaling(found, autoscale)


def starting_size(scaling: Scaling) -> int | str | None:
    """The size at which a scaler would start a version, if there is a scaler."""
    if scaling.autoscale:
        return int(scaling.autoscale["min"] or 1)
    for entry in scaling.resources:
        if "scaleTargetRef" in (spec := entry["template"].get("spec", {})):
            floor: int | str = spec.get("minReplicas") or spec.get("minReplicaCount") or 1
            return floor
    return None


def _as_autoscale(template: Field, target: Target) -> Json | None:
    kind = qualified_kind(template["apiVersion"].required(), template["kind"].required())
    converted = scaled_object.convert(template, target) if kind == scaled_object.KIND else None
    if converted is None:
        return None
    template["metadata"].drop("the ScaledObject becomes a field of the pool")
    template.warn("became spec.autoscale, which sizes each version without KEDA")
    return converted.autoscale


def _template(field: Field) -> Json:
    kind = qualified_kind(field["apiVersion"].required(), field["kind"].required())
    if kind not in DEFAULT_ALLOWED_KINDS:
        field["kind"].todo(f"allow it with --allow-kind {kind}, or the chart's allowedKinds")
    metadata = non_empty(metadata=pod_metadata(field["metadata"]))
    rest = {k: v.take() for k, v in field.members().items() if k not in ("metadata", "status")}
    template = {key: rest.pop(key) for key in ("apiVersion", "kind")} | metadata | non_empty(**rest)

    # The controller can be set to omit the prefix, in which case {{namespace}} is a token too.
    used = {token for text in field.strings() for token in _TOKEN.findall(text.value)}
    prefix = "temporal_" if used & {"worker_deployment_name", "worker_build_id"} else ""
    labels = {key.removeprefix(prefix): value for key, value in _METRIC_LABELS.items()}
    tokens = _METRIC_LABELS | labels
    for text in field.strings():
        for token in _TOKEN.findall(text.value):
            if token.startswith("temporal_") and token not in tokens:
                text.todo(f"{{{{{token}}}}} is unknown, and is left as it is")
    if field["spec"]:
        template["spec"] = with_counts(field["spec"], template["spec"])
        _fill_blanks(field["spec"], template["spec"], labels)
    rewritten: Json = _rewrite(template, tokens)
    return rewritten


def _fill_blanks(field: Field, spec: Json, labels: dict[str, str]) -> None:
    """Fill in empty values. Poolkeeper itself fills an empty scaleTargetRef or selector."""
    if field["targetRef"].value == {}:  # A VerticalPodAutoscaler's.
        spec["targetRef"] = dict(_DEPLOYMENT)
    for index, metric in enumerate(field["metrics"]):
        if metric["external"]["metric"]["selector"]["matchLabels"].value is not None:
            own = metric["external"]["metric"]["selector"]["matchLabels"].mapping()
            spec["metrics"][index]["external"]["metric"]["selector"]["matchLabels"] = own | labels
    for index, trigger in enumerate(field["triggers"]):
        if trigger["type"].value == "temporal":
            for key, token in _TRIGGER_BLANKS.items():
                if trigger["metadata"][key].value == "":
                    spec["triggers"][index]["metadata"][key] = token


def _rewrite(value: Any, tokens: dict[str, str]) -> Any:
    match value:
        case str() if _TOKEN.search(value):
            return _TOKEN.sub(lambda match: tokens.get(match[1], match[0]), value)
        case list():
            return [_rewrite(item, tokens) for item in value]
        case dict():
            return {key: _rewrite(item, tokens) for key, item in value.items()}
    return value
