"""The WorkerRegistry for a Deployment of workers that register themselves."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from poolkeeper.api.kinds import Json
from poolkeeper.api.names import digest
from poolkeeper.api.systems import SYSTEMS
from poolkeeper.api.systems.base import CA_CERT
from poolkeeper.cli.importers.fields import Field
from poolkeeper.cli.importers.inputs import Inputs, Source
from poolkeeper.cli.importers.manifests import registry, slug
from poolkeeper.cli.importers.queues import celery, rq, sidekiq
from poolkeeper.cli.importers.queues.broker import Broker, Unknown, Unusable, broker_of
from poolkeeper.cli.importers.queues.commands import commands
from poolkeeper.cli.importers.queues.environment import Environment
from poolkeeper.cli.importers.queues.worker import Worker

_RECOGNISERS = (celery.recognise, sidekiq.recognise, rq.recognise)
_CHANGES_HOSTNAME = {
    "hostNetwork": "gives each pod its node's hostname",
    "hostname": "gives every pod the same hostname",
    "setHostnameAsFQDN": "adds the subdomain to each pod's hostname",
}


@dataclass(frozen=True)
class _Found:
    container: Field
    environment: Environment
    worker: Worker
    broker: Broker | Unknown | Unusable


@dataclass(frozen=True)
class Registry:
    system: str | None = None
    """Set if the pod runs a worker that is recognised."""
    name: str | None = None
    """Set if the pool has a registry."""
    broker: Broker | None = None
    manifests: list[Json] = field(default_factory=list)
    """The WorkerRegistry, if its URL is known."""


def registry_for(source: Source, pod: Field, inputs: Inputs) -> Registry:
    workers = list(_workers(source, pod, inputs))
    if not workers:
        return Registry()
    first = workers[0]
    system, broker = first.worker.system, first.broker
    if isinstance(broker, Unusable):
        first.container.warn(f"the pool gets no registry, and its jobs are not protected: {broker}")
        return Registry(system)
    _note_problems(workers, pod, source.namespace)
    if isinstance(broker, Unknown):
        name = registry_name(system, "broker", broker.origin or source.name)
        first.container.todo(
            f"{broker}; the pool needs you to write the WorkerRegistry {name}, with the broker's"
            f" URL in spec.{system}.url, and any username and password in a Secret that"
            f" spec.{system}.secretRef names"
        )
        return Registry(system, name)
    reachable = qualified(broker, source.namespace)
    # The name does not depend on what else is imported, so one run cannot overwrite another's.
    name = registry_name(
        system, broker.host.partition(".")[0], reachable.url, reachable.secret_keys
    )
    settings: Json = {"url": reachable.url}
    if broker.secret_keys:
        settings["secretRef"] = {"name": name}
    for text in _left_to_do(first, broker, name, source.namespace):
        first.container.todo(text)
    manifest = registry(name, source.namespace, {}, **{system: settings})
    return Registry(system, name, broker, [manifest])


def environment_of(
    source: Source, pod: Field, inputs: Inputs, name: str | None
) -> Environment | None:
    """The variables of the container with that name, or else of the first."""
    found = next((c for c in pod["containers"] if name in (None, c["name"].value)), None)
    return _environment(source, found, inputs) if found else None


def _environment(source: Source, container: Field, inputs: Inputs) -> Environment:
    return Environment(
        container, source.namespace, lambda name: inputs.find(source, name, "ConfigMap")
    )


def _workers(source: Source, pod: Field, inputs: Inputs) -> Iterator[_Found]:
    for container in pod["containers"]:
        environment = _environment(source, container, inputs)
        for command in commands(container, environment):
            for worker in filter(None, (recognise(command) for recognise in _RECOGNISERS)):
                try:
                    yield _Found(container, environment, worker, broker_of(worker, environment))
                except (Unknown, Unusable) as cause:
                    yield _Found(container, environment, worker, cause)


def registry_name(system: str, label: str, *identity: object) -> str:
    return f"{system}-{slug(label)[:40].rstrip('-')}-{digest(identity)[:8]}"


def qualified(broker: Broker, namespace: str | None) -> Broker:
    """The operator runs in another namespace, where a short name means something else."""
    if broker.is_namespaced and namespace:
        return replace(broker, host=f"{broker.host}.{namespace}.svc")
    return broker


def _note_problems(workers: list[_Found], pod: Field, namespace: str | None) -> None:
    def target(found: _Found) -> tuple[str, str]:
        broker = found.broker
        where = qualified(broker, namespace).url if isinstance(broker, Broker) else str(broker)
        return found.worker.system, where

    covered = target(workers[0])
    for found in workers:
        if target(found) != covered:
            found.container.warn(
                f"the jobs of this {SYSTEMS[found.worker.system].title} worker are not protected"
                " unless it has the system and broker of the pod's first worker, since a pool has"
                " one registry; give the worker a Deployment of its own"
            )
        for problem in found.worker.problems:
            found.container.todo(problem)
    if any(found.worker.uses_hostname for found in workers):
        for key, effect in _CHANGES_HOSTNAME.items():
            if pod[key] and str(pod[key].value).lower() != "false":
                pod[key].todo(
                    f"{effect}, and Poolkeeper can tell whether a pod is busy only if its worker's"
                    " hostname is the pod's name; remove the field"
                )


def _left_to_do(found: _Found, broker: Broker, name: str, namespace: str | None) -> Iterator[str]:
    setting = found.worker.broker
    if setting and setting.is_guess:
        yield (
            f"the WorkerRegistry {name} has the URL in {setting.name}, but the application's own"
            " configuration chooses the broker; check that they agree"
        )
    if broker.secret_keys:
        keys = " and ".join(broker.secret_keys)
        noun = "keys" if len(broker.secret_keys) > 1 else "key"
        yield (
            f"a registry's URL has no credentials; create the Secret {name} with the broker's"
            f" {keys}, not percent-encoded, under the {noun} {keys}"
        )
    if broker.has_options:
        yield (
            f"the WorkerRegistry {name} leaves out the options after the URL's ?; if the broker's"
            f" certificate has a private authority, put {CA_CERT} in the registry's Secret"
        )
    if broker.is_namespaced and not namespace:
        yield (
            "the operator runs in another namespace, and cannot resolve the broker's short name;"
            " import with --namespace, or add .NAMESPACE.svc to the host in the WorkerRegistry"
            f" {name}"
        )
    elif broker.is_namespaced and broker.scheme in ("rediss", "amqps"):
        yield (
            f"the host in the WorkerRegistry {name} has gained .{namespace}.svc; check that the"
            " broker's certificate has that name"
        )
