"""A ScaledObject as `spec.autoscale`, if that keeps its meaning."""

from dataclasses import dataclass

from poolkeeper.api.kinds import Json
from poolkeeper.cli.importers.fields import Field, FieldUsage, Unconvertible
from poolkeeper.cli.importers.keda import cron, queues
from poolkeeper.cli.importers.keda.queues import Target
from poolkeeper.cli.importers.keda.triggers import Trigger, count
from poolkeeper.cli.importers.manifests import non_empty, seconds
from poolkeeper.cli.importers.notes import Level

KIND = "ScaledObject.keda.sh"

_DEFAULT_MAX, _DEFAULT_DELAY = 100, 300
_PAUSED = "autoscaling.keda.sh/paused"


@dataclass(frozen=True)
class Converted:
    autoscale: Json
    registry: Json | None
    """A WorkerRegistry that the pool needs in order to read the queues."""


def convert(scaler: Field, target: Target) -> Converted | None:
    """Without a result, a note says why, and no field of the scaler counts as handled."""
    usage = scaler.usage
    trial = Field(FieldUsage(usage.document, usage.subject), scaler.at, scaler.value)
    try:
        converted = _convert(trial, target)
        for field in trial["spec"].leftovers():
            field.refuse("autoscale has nothing like it")
    except Unconvertible as error:
        outcome = "so the pool keeps this scaler, and needs KEDA to run it"
        usage.notes.append(error.note.softened(Level.WARNING, outcome))
        return None
    scaler["spec"].take()
    usage.notes += trial.usage.notes
    return converted


def _convert(scaler: Field, target: Target) -> Converted:
    spec = scaler["spec"]
    for key, field in scaler["metadata"]["annotations"].members().items():
        if key.startswith(_PAUSED) and str(field.value).lower() != "false":
            field.refuse("autoscale cannot be paused")
    for key in ("apiVersion", "kind", "name"):
        spec["scaleTargetRef"][key].take()
    if target.is_versioned and spec["scaleTargetRef"]["name"]:
        spec["scaleTargetRef"].refuse("names another workload than the version's")
    environment = target.environment(spec["scaleTargetRef"]["envSourceContainerName"].text())
    triggers = [Trigger(field, environment) for field in spec["triggers"]]
    if not triggers:
        spec["triggers"].refuse("is missing")
    least, most = _bounds(spec)
    schedules = cron.schedules([t for t in triggers if t.type == "cron"], most)
    demand = queues.demand([t for t in triggers if t.type != "cron"], target, from_zero=not least)
    if schedules and target.is_versioned:
        if not demand.queues:
            spec["triggers"].refuse("under Worker Versioning, autoscale needs a task queue")
        spec["triggers"].warn("the schedules no longer apply to a version that has been replaced")
    _drop_settings(spec)
    autoscale = non_empty(
        min=least,
        max=most,
        # Without queues, a pool would keep a spare worker outside the windows.
        spare=None if demand.queues else 0,
        queues=demand.queues,
        jobsPerWorker=demand.jobs_per_worker,
        drainingMin=least if target.is_versioned else None,
        scaleDownAfter=seconds(_delay(spec, least, most)),
        schedules=schedules,
    )
    return Converted(autoscale, demand.registry)


def _bounds(spec: Field) -> tuple[int, int]:
    least, most = count(spec["minReplicaCount"], 0), count(spec["maxReplicaCount"], _DEFAULT_MAX)
    if least > most:
        spec["minReplicaCount"].refuse("exceeds maxReplicaCount")
    idle = count(spec["idleReplicaCount"], least)
    if idle != least and (idle, least) != (0, 1):
        spec["idleReplicaCount"].refuse("autoscale has one minimum, whether or not work waits")
    return idle, most


def _delay(spec: Field, least: int, most: int) -> int:
    """KEDA's cooldown delays only the step to zero, and the HPA's window all other steps down."""
    behavior = spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]
    if count(up := behavior["scaleUp"]["stabilizationWindowSeconds"], 0):
        up.refuse("autoscale always grows at once")
    window = count(behavior["scaleDown"]["stabilizationWindowSeconds"], _DEFAULT_DELAY)
    cooldown = count(spec["cooldownPeriod"], _DEFAULT_DELAY)
    if least or most == 1:
        return window if least else cooldown
    if cooldown != window:
        spec.warn(
            f"KEDA waited {cooldown}s before the step to zero, and {window}s before other steps"
            " down; autoscale.scaleDownAfter is the longer of the two"
        )
    return max(cooldown, window)


def _drop_settings(spec: Field) -> None:
    advanced, fallback = spec["advanced"], spec["fallback"]
    spec["pollingInterval"].drop("the operator reads a queue every second or two")
    spec["initialCooldownPeriod"].drop("a new pool has its replicas for autoscale.scaleDownAfter")
    advanced["restoreToOriginalReplicaCount"].drop("without autoscale, a pool has its replicas")
    advanced["horizontalPodAutoscalerConfig"]["name"].drop("the pool needs no HPA")
    if fallback and fallback["behavior"].value != "currentReplicas":
        fallback.refuse("autoscale holds the present size while a queue cannot be read")
    fallback.take()
