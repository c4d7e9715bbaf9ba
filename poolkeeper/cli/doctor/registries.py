"""Whether each WorkerRegistry has its Secret, and answers."""

import asyncio
from dataclasses import dataclass

from temporalio.api.workflowservice.v1 import ListWorkerDeploymentsRequest

from poolkeeper.activities.cache.readers import read_pool, read_registry, read_secret
from poolkeeper.activities.registries.backend import Access, Backend, RegistryError
from poolkeeper.activities.registries.github.runners import GitHubRunners
from poolkeeper.activities.registries.http.registry import HttpScheduler
from poolkeeper.activities.registries.redis.registry import RedisStore
from poolkeeper.activities.registries.router import RouterError
from poolkeeper.activities.registries.temporal.connection import Link, ReadBudget
from poolkeeper.api.connection import Connection
from poolkeeper.api.kinds import SECRET, Json
from poolkeeper.api.registry import RegistryStatus
from poolkeeper.api.systems.github import GITHUB_WEBHOOK_SECRET
from poolkeeper.api.systems.temporal import TemporalRegistry
from poolkeeper.cli.doctor.findings import Finding
from poolkeeper.cli.doctor.fixes import fix_for
from poolkeeper.cli.doctor.scope import Scope
from poolkeeper.cli.kube import (
    full_name,
)
from poolkeeper.plan.view import RegistryObject

_AT_ONCE = 8


@dataclass(frozen=True)
class _ReadOnlyBoard:
    status: RegistryStatus

    def read(self) -> RegistryStatus:
        return self.status

    async def write(self, patch: Json) -> None:
        """What the doctor learns of a rate limit is not the operator's business."""


async def check_registries(scope: Scope) -> list[Finding]:
    turns = asyncio.Semaphore(_AT_ONCE)

    async def check(obj: Json) -> Finding:
        async with turns:
            return await _check(scope, obj)

    return await asyncio.gather(*map(check, scope.registries))


async def _check(scope: Scope, obj: Json) -> Finding:
    namespace, registry = obj["metadata"]["namespace"], read_registry(obj)
    subject = f"Registry {full_name(obj)}"
    try:
        access = await _access(scope, namespace, registry)
        if scope.request.connect:
            await _read(access, registry)
    except (RegistryError, RouterError) as error:
        if error.reason == "RegistryUnreachable" and _has_a_ready_pool(scope, obj):
            message = f"its pools are Ready, but from here: {error}"
            return Finding("warning", subject, message, "run this in the operator's pod")
        return Finding("failed", subject, str(error), fix_for(error.reason))
    if cause := registry.status.demand_error:
        return Finding("failed", subject, cause, fix_for("DemandUnknown"))
    if registry.terminating:
        message = f"it is being deleted, and held by {', '.join(registry.finalizers)}"
        fix = "delete the pools named there; for one that is gone, `poolkeeper remove-finalizers`"
        return Finding("warning", subject, message, fix)
    if not scope.request.connect:
        return Finding("skipped", subject, "no Secret is missing, but it was not contacted")
    return Finding("ok", subject, f"{registry.spec.type} answers")


async def _access(scope: Scope, namespace: str, registry: RegistryObject) -> Access:
    async def secret(name: str) -> dict[str, bytes]:
        if (found := await scope.client.get(SECRET, namespace, name)) is None:
            raise RegistryError("SecretNotFound", f"there is no Secret {name} in its namespace")
        return dict(read_secret(found).data)

    spec = registry.spec
    if webhook := spec.settings.webhook_secret:
        name = webhook[0]
        if GITHUB_WEBHOOK_SECRET not in await secret(name):
            raise RegistryError("SecretInvalid", f"Secret {name} has no {GITHUB_WEBHOOK_SECRET}")
    data = await secret(spec.secret_name) if spec.secret_name else {}
    return Access(next(iter(scope.installations), "doctor"), namespace, registry.name, spec, data)


async def _read(access: Access, registry: RegistryObject) -> None:
    """With the operator's own clients, whose errors quote no credential."""
    if isinstance(access.spec.settings, TemporalRegistry):
        return await _read_temporal(access, access.spec.settings)
    backend: Backend
    if access.spec.type == "github":
        backend = GitHubRunners(access, _ReadOnlyBoard(registry.status))
    else:
        backend = RedisStore(access) if access.spec.type == "redis" else HttpScheduler(access)
    try:
        await backend.read()
    finally:
        await backend.close()


async def _read_temporal(access: Access, spec: TemporalRegistry) -> None:
    keys = sorted(access.secret.keys() & set(TemporalRegistry.secret_keys))
    if spec.secret_ref and not keys:
        expected = ", ".join(sorted(set(TemporalRegistry.secret_keys)))
        raise RegistryError("SecretInvalid", f"its Secret has none of {expected}")
    connection = Connection(
        address=spec.address,
        namespace=spec.namespace,
        deployment_name="",
        tls=bool(spec.secret_ref or spec.tls),
        server_name=spec.tls.server_name if spec.tls else None,
        secret_name=access.spec.secret_name,
        secret_keys=keys,
    )
    link = Link(connection, access.secret, ReadBudget())
    service = (await link.client()).workflow_service
    request = ListWorkerDeploymentsRequest(namespace=spec.namespace, page_size=1)
    await link.call(service.list_worker_deployments(request))


def _has_a_ready_pool(scope: Scope, registry: Json) -> bool:
    """Then the operator reaches it, by a name or a route that only the cluster has."""
    meta = registry["metadata"]
    pools = (read_pool(p) for p in scope.pools if p["metadata"]["namespace"] == meta["namespace"])
    ready = (p.status.condition("Ready") for p in pools if p.registry_name == meta["name"])
    return any(condition and condition.status == "True" for condition in ready)
