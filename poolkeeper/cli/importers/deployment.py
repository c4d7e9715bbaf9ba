"""A plain Deployment, with the HorizontalPodAutoscaler or ScaledObject that scales it."""

import re

from poolkeeper.api.kinds import Json
from poolkeeper.cli.importers import manifests
from poolkeeper.cli.importers.fields import Field, is_variable
from poolkeeper.cli.importers.inputs import Inputs, Source
from poolkeeper.cli.importers.manifests import non_empty
from poolkeeper.cli.importers.pods import pod_template
from poolkeeper.cli.importers.queues.registry import registry_for

KIND = "Deployment.apps"
SCALERS = ("HorizontalPodAutoscaler.autoscaling", "ScaledObject.keda.sh")

_DEFAULT_DEADLINE = 600


def is_managed(source: Source) -> bool:
    """Whether another controller owns the Deployment, as for each version of a WorkerDeployment."""
    return bool(source.owners or source.peek("metadata", "labels", "temporal.io/build-id"))


def convert(source: Source, inputs: Inputs) -> list[Json]:
    spec = source.use()
    drop_deployment_fields(spec)
    converted = manifests.pool(
        manifests.pool_name(source.name, source.root["metadata"]["name"]),
        source.namespace,
        source.metadata(),
        replicas=spec["replicas"].number(),
        rollout=non_empty(
            **_strategy(spec["strategy"]), deadline=deadline_of(spec["progressDeadlineSeconds"])
        ),
        resources=_scalers(source, inputs),
        template=pod_template(spec["template"]),
    )
    name, registries = registry_for(source, spec["template"]["spec"], inputs)
    if name:
        converted["spec"] = {"registryRef": {"name": name}, **converted["spec"]}
        return [*registries, converted]
    source.root.warn(
        "until its workers are claimed while busy (docs/guides/worker-objects.md), they count as"
        " idle, and get only SIGTERM and their grace period"
    )
    return [converted]


def drop_deployment_fields(spec: Field) -> None:
    spec["selector"].drop("a pool selects its pods by labels of its own; the pods keep theirs")
    spec["revisionHistoryLimit"].drop("a pool keeps a version for as long as it is in use")
    for key, advice in (
        ("minReadySeconds", "put the delay in the readiness probe's initialDelaySeconds"),
        ("paused", "to pause a rollout, use rollout.strategy Manual"),
    ):
        if spec[key].take():
            spec[key].note_dropped(advice)


def deadline_of(field: Field) -> str | None:
    count = field.number()
    return None if count == _DEFAULT_DEADLINE else manifests.seconds(count)


def _strategy(strategy: Field) -> Json:
    if strategy["type"].text() == "Recreate":
        strategy["type"].warn(
            "became maxSurge 0 and maxUnavailable 100%, but a new pod may start while an old one"
            " is still stopping"
        )
        return {"maxSurge": 0, "maxUnavailable": "100%"}
    limits = {key: _limit(strategy["rollingUpdate"][key]) for key in ("maxSurge", "maxUnavailable")}
    if limits["maxSurge"] in (0, "0%"):
        if limits["maxUnavailable"] in (0, "0%"):
            strategy["rollingUpdate"].refuse("maxSurge and maxUnavailable cannot both be zero")
        limits["maxUnavailable"] = limits["maxUnavailable"] or "25%"  # A Deployment's default.
    return limits


def _limit(field: Field) -> int | str | None:
    is_percentage = re.fullmatch(r"(0|[1-9][0-9]{0,3})%", str(field.value))
    return field.text() if is_percentage or is_variable(field.value) else field.number()


def _scalers(deployment: Source, inputs: Inputs) -> list[Json]:
    entries: list[Json] = []
    for source in inputs.in_namespace_of(deployment, *SCALERS):
        kind, name = (source.peek("spec", "scaleTargetRef", key) for key in ("kind", "name"))
        if name == deployment.name and kind in (None, "Deployment") and not source.owners:
            entry = manifests.entry_name("scaler", deployment.name, entries)
            entries.append({"name": entry, "template": _scaler(source)})
    return entries


def _scaler(source: Source) -> Json:
    """The scaler, with the pool as its target, so that a scale-down drains workers."""
    spec = source.use()
    api_version = source.root["apiVersion"].required()
    if api_version == "autoscaling/v2beta1":
        source.root["apiVersion"].refuse("is no longer served; rewrite it as autoscaling/v2")
    for key in ("apiVersion", "kind", "name"):
        spec["scaleTargetRef"][key].take()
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
        spec={"scaleTargetRef": {}, **manifests.with_counts(spec, rest)},
    )
