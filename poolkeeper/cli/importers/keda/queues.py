"""A ScaledObject's queue triggers, as `autoscale.queues` in the pool's registry."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from poolkeeper.api.kinds import Json
from poolkeeper.api.systems import SYSTEMS
from poolkeeper.cli.importers.keda.servers import is_same, new_registry, server_at
from poolkeeper.cli.importers.keda.sources import Counted, counted_by
from poolkeeper.cli.importers.keda.triggers import Trigger, count
from poolkeeper.cli.importers.manifests import MOST_QUEUES
from poolkeeper.cli.importers.queues.broker import Broker
from poolkeeper.cli.importers.queues.environment import Environment

# For each system, the protocols that it is read by, and what precedes a queue's name in its key.
_PREFIXES = {
    "celery": {"redis": "", "amqp": ""},
    "sidekiq": {"redis": "queue:"},
    "rq": {"redis": "rq:queue:"},
    "redis": {"redis": ""},
    "temporal": {"temporal": ""},
}
_CELERY_PRIORITY = "\x06\x16"
_OWN_VERSION = {
    "workerDeploymentName": ("",),
    "workerDeploymentBuildId": ("", "{{temporal_worker_build_id}}"),
}


@dataclass(frozen=True)
class Target:
    """What is known of the pool that is to be scaled."""

    namespace: str | None
    environment: Callable[[str | None], Environment | None]
    """The variables of the container with that name, or of the first."""
    system: str | None = None
    """The system of the pool's workers, if they have been recognised."""
    has_registry: bool = False
    server: Broker | None = None
    """The registry's server, if the input has its address."""
    is_versioned: bool = False


@dataclass(frozen=True)
class Demand:
    queues: list[str] = field(default_factory=list)
    jobs_per_worker: int | None = None
    registry: Json | None = None


def demand(triggers: list[Trigger], target: Target, *, from_zero: bool) -> Demand:
    if not triggers:
        return Demand()
    sources = [counted_by(trigger) for trigger in triggers]
    first, names = sources[0], dict[str, None]()
    system = target.system or first.protocol
    if system not in _PREFIXES:
        triggers[0].field["type"].refuse("autoscale reads RabbitMQ only for Celery's workers")
    if target.system and not target.has_registry:
        triggers[0].field.refuse("the pool has no registry in which to read the queue")
    registry = None if target.system else new_registry(triggers[0], first, target.namespace)
    for trigger, counted in zip(triggers, sources, strict=True):
        names[_queue_name(trigger, counted, system)] = None
        if len(names) > MOST_QUEUES:
            trigger.field.refuse(f"autoscale has at most {MOST_QUEUES} queues")
        if not 1 <= counted.jobs_per_worker <= 1_000_000:
            trigger.metadata.refuse("its target is outside the range of autoscale.jobsPerWorker")
        if counted.jobs_per_worker != first.jobs_per_worker:
            trigger.metadata.refuse("autoscale has one jobsPerWorker for all its queues")
        if count(counted.activation, 0) and from_zero:
            counted.activation.refuse("autoscale starts a worker for the first job")
        _check_version(trigger, target)
        _check_server(trigger, counted, first, target)
    adds = " in all the queues, where KEDA took the longest queue" if len(names) > 1 else ""
    triggers[0].field.warn(
        f"autoscale counts the jobs that wait{adds} and those that it can see running, so the pool"
        " may be larger than before; set jobsPerWorker to the number of jobs that a worker runs"
        " at once"
    )
    return Demand(list(names), first.jobs_per_worker, registry)


def _queue_name(trigger: Trigger, counted: Counted, system: str) -> str:
    key, title = counted.name.required(), SYSTEMS[system].title
    prefix = _PREFIXES[system].get(counted.protocol)
    if prefix is None or (counted.group is not None and system != "redis"):
        trigger.field["type"].refuse(f"the pool's {title} registry has no such queues")
    if not key.startswith(prefix) or key == prefix:
        counted.name.refuse(f"the key of a queue of {title} starts with {prefix}")
    name = key.removeprefix(prefix)
    if system == "celery":
        name = name.partition(_CELERY_PRIORITY)[0]
    elif system == "redis" and "@" in (counted.group or key):
        counted.name.refuse("autoscale.queues would read what follows its last @ as a group")
    name += f"@{counted.group}" if counted.group else ""
    if not 0 < len(name) <= 255:
        counted.name.refuse("a name in autoscale.queues has 1 to 255 characters")
    return name


def _check_version(trigger: Trigger, target: Target) -> None:
    for key, own in _OWN_VERSION.items() if trigger.type == "temporal" else ():
        given = trigger.metadata[key]
        if target.is_versioned and given.take() not in own:
            given.refuse("is not an empty string, and autoscale counts each version's own tasks")
        if not target.is_versioned and given.take():
            given.refuse("the pool of a Deployment has no Worker Versioning")


def _check_server(trigger: Trigger, counted: Counted, first: Counted, target: Target) -> None:
    for key in ("name", "kind"):
        trigger.field["authenticationRef"][key].take()
    for key in ("unsafeSsl", "tlsServerName"):
        trigger.metadata[key].take()
    server, ours = server_at(counted.url), target.server or server_at(first.url)
    if server and ours and target.is_versioned and trigger.metadata["namespace"].value == "":
        server = replace(server, path=ours.path)  # The old controller fills it in.
    protocols = {counted.protocol, ours.protocol if ours else first.protocol}
    if len(protocols) > 1 or (server and ours and not is_same(server, ours, target.namespace)):
        trigger.metadata.refuse("it reads another server or database than the pool's registry")
    if server is None or (target.system and not target.server):
        trigger.metadata.todo(
            "autoscale reads this queue in the pool's registry, and these files do not show that"
            " the trigger read the same server and database; check that"
        )
