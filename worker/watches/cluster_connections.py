"""Keeping a connection to each WorkerCluster, and saying on it whether there is one."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import NoReturn

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.cache.cluster import Cluster
from poolkeeper.activities.cache.collection import await_expectations
from poolkeeper.activities.cache.remotes import RemoteConnection, identity_of
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.discovery import discover
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.clusters.kubeconfig import parse_kubeconfig
from poolkeeper.activities.clusters.login import Login
from poolkeeper.activities.errors import ExternalError
from poolkeeper.api.cluster import EVERY_NAMESPACE
from poolkeeper.api.names import LOCAL
from poolkeeper.api.status import Condition
from poolkeeper.plan.view import ClusterObject, Unknown
from poolkeeper.worker.settings import Settings

log = logging.getLogger(__name__)

_TICK = 0.25
# There is no back-off while it is away: what is owed there must be paid soon after its return.
_PROBE_WHILE_UP, _PROBE_WHILE_DOWN, _AFTER_A_PLUGIN_FAILS = 5.0, 1.0, 15.0


@dataclass(frozen=True)
class _Route:
    kubeconfig: bytes = field(repr=False)
    namespaces: tuple[str, ...]
    """None means all."""


async def keep_connections(world: Cache, settings: Settings, operator_namespace: str) -> NoReturn:
    tasks: dict[tuple[str, str], asyncio.Task[NoReturn]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            if not isinstance(known := world.remotes.known(), Unknown):
                ours = {(c.name, c.uid) for c in known.values() if _concerns(world, settings, c)}
                for key in tasks.keys() - ours:
                    tasks[key].cancel()
                    await asyncio.wait([tasks.pop(key)])
                for key in ours - tasks.keys():
                    connection = _Connection(world, settings, operator_namespace, key[0])
                    tasks[key] = group.create_task(connection.run())
                used = (known[name].spec.kubeconfig_secret_ref.name for name, _ in ours)
                world.remotes.kubeconfigs.keep_only((operator_namespace, name) for name in used)
            await asyncio.sleep(_TICK)


def _concerns(world: Cache, settings: Settings, found: ClusterObject) -> bool:
    """Another installation's, over other namespaces, is left to it."""
    allowed = not settings.namespaces or any(map(found.spec.allows, settings.namespaces))
    return allowed or bool(world.remotes.finalizer_owners(found.finalizers))


class _Connection:
    def __init__(
        self, world: Cache, settings: Settings, operator_namespace: str, name: str
    ) -> None:
        self._world, self._settings, self._name = world, settings, name
        self._remotes = world.remotes
        self._home = replace(world.remotes.scope, namespace=operator_namespace)
        self._route: _Route | None = None
        self._login: Login | None = None
        self._client: KubeClient | None = None
        self._failures = 0
        self._probed_at = self._not_before = 0.0
        self._reported: Unknown | None = Unknown()

    async def run(self) -> NoReturn:
        try:
            while True:
                known = self._remotes.known()
                if not isinstance(known, Unknown) and (found := known.get(self._name)):
                    await self._attend_safely(found)
                await asyncio.sleep(_TICK)
        finally:
            await self._disconnect(Unknown())
            del self._remotes.connections[self._name]

    async def _attend_safely(self, found: ClusterObject) -> None:
        """Whatever one cluster does, it must neither stop the operator nor leave its pools mute."""
        patience = asyncio.get_running_loop().call_later(_PROBE_WHILE_UP, self._admit_delay)
        try:
            await self._attend(found)
        except Exception as error:
            self._not_before = time.monotonic() + _PROBE_WHILE_UP
            cause = f"connecting fails with {type(error).__name__}"  # Its text may quote anything.
            await self._disconnect(Unknown(cause, "ClusterUnreachable"))
        finally:
            patience.cancel()
        with suppress(KubeError):
            await self._report(found)

    def _admit_delay(self) -> None:
        if self._remotes.connections.get(self._name) == Unknown():
            self._set(Unknown("connecting is taking long", "ClusterUnreachable"))

    async def _attend(self, found: ClusterObject) -> None:
        try:
            if (route := self._route_to(found)) is None:
                return
            if route != self._route:
                self._route, self._login, self._failures, self._not_before = route, None, 0, 0.0
                await self._disconnect(Unknown())
            if time.monotonic() >= self._next_probe():
                self._probed_at = time.monotonic()
                await self._probe(found, route)
                self._failures = 0
        except ExternalError as error:
            wait = _AFTER_A_PLUGIN_FAILS if error.reason == "ExecPluginFailed" else _PROBE_WHILE_UP
            self._not_before = time.monotonic() + wait
            await self._disconnect(Unknown(str(error), error.reason))
        except KubeError as error:
            self._failures += 1
            reason = "CredentialsRefused" if error.status in (401, 403) else "ClusterUnreachable"
            if self._failures > 1:  # One may be a blip.
                await self._disconnect(Unknown(str(error), reason))
                if error.status == 401 and self._login and self._login.runs_a_plugin:
                    self._not_before = time.monotonic() + _AFTER_A_PLUGIN_FAILS

    def _route_to(self, found: ClusterObject) -> _Route | None:
        reference = found.spec.kubeconfig_secret_ref
        secret = self._remotes.kubeconfigs.cached(self._home, reference.name)
        if secret == Unknown():
            return None
        if secret is None or isinstance(secret, Unknown) or reference.key not in secret.data:
            self._route = None
            where = f"Secret {self._home.namespace}/{reference.name}"
            cause = (
                secret.cause
                if isinstance(secret, Unknown)
                else f"no {where} with the key {reference.key}"
            )
            raise ExternalError("SecretNotFound", cause)
        # A namespace that is no longer allowed is still watched until its pools have moved out.
        own = self._settings.namespaces
        held = {ref.namespace for ref in self._remotes.finalizer_owners(found.finalizers)}
        names = {*found.spec.allowed_namespaces, *held}
        namespaces = own if EVERY_NAMESPACE in names else sorted(names & set(own) if own else names)
        if not namespaces and EVERY_NAMESPACE not in names:
            self._route = None
            raise ExternalError("NoNamespaces", "spec.allowedNamespaces is empty")
        return _Route(secret.data[reference.key], tuple(namespaces))

    def _next_probe(self) -> float:
        link = self._remotes.connections.get(self._name)
        sound = (
            isinstance(link, RemoteConnection)
            and not self._failures
            and not self._broken_watch(link)
        )
        interval = _PROBE_WHILE_UP if sound else _PROBE_WHILE_DOWN
        return max(self._probed_at + interval, self._not_before)

    async def _probe(self, found: ClusterObject, route: _Route) -> None:
        if self._login is None:
            self._login = Login(parse_kubeconfig(route.kubeconfig, self._settings.exec_plugins))
        self._client = client = self._client or await self._login.connect()
        if self._login.is_expiring:
            await client.renew()
        identity = await identity_of(client)
        self._remotes.home = self._remotes.home or await identity_of(self._world.local.client)
        if found.status.identity is None:
            await self._pin(found, identity)
        elif identity != found.status.identity:
            raise ExternalError(
                "ClusterChanged",
                "the kubeconfig now leads to another cluster; restore it, or use a new name",
            )
        if not isinstance(self._remotes.connections.get(self._name), RemoteConnection):
            catalog = await discover(client, self._settings.allowed_kinds)
            world = self._world
            cluster = Cluster(
                client, world.installation, route.namespaces, catalog, world.listeners, remote=True
            )
            self._set(RemoteConnection(cluster, identity))

    async def _pin(self, found: ClusterObject, identity: str) -> None:
        """Under two names, each would take the other's objects for leftovers."""
        known = self._remotes.known()
        others = () if isinstance(known, Unknown) else known.values()
        rivals = (c for c in others if _concerns(self._world, self._settings, c))
        twin = next((c.name for c in rivals if c.status.identity == identity), None)
        twin = twin or self._remotes.recording.setdefault(identity, self._name)
        try:
            if identity == self._remotes.home:
                twin = LOCAL
            if twin != self._name:
                raise ExternalError("DuplicateCluster", f"it is the same cluster as {twin}")
            patch, objects = {"status": {"identity": identity}}, self._remotes.objects
            echo = await objects.merge(self._home, found, patch, if_unchanged=True, part="status")
            await await_expectations([echo])
        finally:
            if self._remotes.recording.get(identity) == self._name:
                del self._remotes.recording[identity]

    async def _disconnect(self, cause: Unknown) -> None:
        self._set(cause)
        client, self._client = self._client, None
        if client is not None:
            await client.close()

    def _set(self, link: RemoteConnection | Unknown) -> None:
        if link != self._remotes.connections.get(self._name):
            self._remotes.connections[self._name] = link
            self._world.listeners.stores_changed()
            self._world.listeners.all_changed()

    def _broken_watch(self, link: RemoteConnection) -> Unknown | None:
        stores = (store for kind in link.cluster.essential() for store in kind.stores.values())
        return max(
            filter(None, (s.unsynced for s in stores)), key=lambda u: bool(u.cause), default=None
        )

    async def _report(self, found: ClusterObject) -> None:
        """Only when our own view changes, so that replicas which differ do not fight."""
        link = self._remotes.connections.get(self._name, Unknown())
        problem = self._broken_watch(link) if isinstance(link, RemoteConnection) else link
        old = next((c for c in found.status.conditions if c.type == "Ready"), None)
        if problem == Unknown() or (problem == self._reported and old is not None):
            return
        status = "False" if problem else "True"
        new = Condition(
            type="Ready",
            status=status,
            reason=problem.reason if problem else "Connected",
            message=problem.cause if problem else "",
            last_transition_time=(
                old.last_transition_time if old and old.status == status else datetime.now(UTC)
            ),
        )
        if new != old:
            log.log(
                logging.WARNING if problem else logging.INFO,
                "Cluster %s: %s",
                self._name,
                new.message or new.reason,
            )
            patch = {"status": {"conditions": [new.to_json()]}}
            await self._remotes.objects.merge(self._home, found, patch, part="status")
        self._reported = problem
