"""The HorizontalPodAutoscalers and ScaledObjects of a Deployment."""

from dataclasses import dataclass, field

from poolkeeper.api.kinds import Json
from poolkeeper.api.pool import MAX_RESOURCES
from poolkeeper.cli.importers import manifests
from poolkeeper.cli.importers.inputs import Inputs, Source
from poolkeeper.cli.importers.keda import scaled_object
from poolkeeper.cli.importers.keda.queues import Target
from poolkeeper.cli.importers.manifests import non_empty

KINDS = ("HorizontalPodAutoscaler.autoscaling", scaled_object.KIND)


@dataclass(frozen=True)
class Scaling:
    resources: list[Json] = field(default_factory=list)
    autoscale: Json | None = None
    registry: Json | None = None


def scaling_of(deployment: Source, target: Target, inputs: Inputs) -> Scaling:
    sources = [s for s in inputs.targeting(deployment, *KINDS) if _scales_a_deployment(s)]
    check_room(sources, deployment)
    if len(sources) == 1 and (source := sources[0]).kind == scaled_object.KIND:
        source.use()
        if converted := scaled_object.convert(source.root, target):
            for section in ("labels", "annotations"):
                source.root["metadata"][section].drop("it becomes a field of the pool")
            source.root.todo("became spec.autoscale; delete the original with its Deployment")
            return Scaling([], converted.autoscale, converted.registry)
    entries: list[Json] = []
    for source in sources:
        name = manifests.entry_name("scaler", deployment.name, entries)
        entries.append({"name": name, "template": _entry(source)})
    return Scaling(entries)


def check_room(entries: list[Source], owner: Source) -> None:
    if len(entries) > MAX_RESOURCES:
        owner.root.refuse(
            f"{len(entries)} objects name it, and a pool has {MAX_RESOURCES} resources at most"
        )


def _scales_a_deployment(source: Source) -> bool:
    return (
        source.peek("spec", "scaleTargetRef", "kind") in (None, "Deployment") and not source.owners
    )


def _entry(source: Source) -> Json:
    """The scaler, with the pool as its target, so that a scale-down drains workers."""
    spec = source.use()
    api_version = source.root["apiVersion"].required()
    if api_version == "autoscaling/v2beta1":
        source.root["apiVersion"].refuse("is no longer served; rewrite it as autoscaling/v2")
    for key in ("apiVersion", "kind", "name"):
        spec["scaleTargetRef"][key].take()
    target = non_empty(
        envSourceContainerName=spec["scaleTargetRef"]["envSourceContainerName"].text()
    )
    rest = {key: field.take() for key, field in spec.members().items() if key != "scaleTargetRef"}
    if source.peek("metadata", "annotations", "autoscaling.alpha.kubernetes.io/metrics"):
        source.root.todo("some metrics are in an annotation; export it as hpa.v2.autoscaling")
    source.root.todo(
        "delete the original when you apply the pool: two autoscalers that select the same pods"
        " both stop"
    )
    return non_empty(
        apiVersion=api_version.replace("/v2beta2", "/v2"),
        kind=source.root["kind"].take(),
        metadata=source.metadata(),
        spec={"scaleTargetRef": target, **manifests.with_counts(spec, rest)},
    )
