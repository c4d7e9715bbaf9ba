"""The cluster in memory, with a router beside it."""

from dataclasses import replace

from poolkeeper.api.registry import RegistrySpec
from poolkeeper.plan import steps
from poolkeeper.plan.rollout.routing_query import connection_of
from poolkeeper.plan.routing import UNVERSIONED, RoutedVersion, RoutingState, VersionState
from poolkeeper.plan.view import RegistryObject, Unknown
from support.model import REF, Model
from support.pools import template

UNPOLLED = RoutedVersion(VersionState.NOT_REGISTERED)


class RoutedModel(Model):
    def __init__(self, **spec):
        super().__init__(**{"registryRef": {"name": "temporal"}, "version": "v1", **spec})
        spec = RegistrySpec.model_validate({"temporal": {"address": "temporal:7233"}})
        self.extras["registries"] = {
            "temporal": RegistryObject(name="temporal", uid="r", spec=spec)
        }
        self.router = RoutingState(connection_of(super().view(), self.pool))
        self.pinned, self.silent, self.failing = set(), set(), set()
        self.gates, self.routes, self.stranded = {}, [], []
        self.reachable = True

    def view(self, **overrides):
        routing = Unknown("no answer", "RegistryUnreachable")
        if self.reachable:
            rollout = self.pool and self.pool.status.rollout
            key = rollout and (rollout.version, rollout.started_at, rollout.step)
            target = self.pool and self.pool.spec.version
            pods = (p for p in self.pods.values() if p.ready and p.version == target)
            last_poll = self.now if any(pods) and target not in self.silent else None
            routing = replace(
                self.router, last_poll=last_poll, gates={"queue": self.gates.get(key)}
            )
        return super().view(**{"routing": routing, **overrides})

    def deploy(self, version):
        self.edit(version=version, template=template(version))
        return self

    def start_workflow(self):
        self.pinned |= {self.router.current, self.router.ramping} - {None}

    def states(self):
        return {row.name: row.state for row in self.pool.status.versions}

    def run_node(self, start_pods=True):
        """And the server: it registers versions that poll, and notices those that have drained."""
        super().run_node(start_pods)
        versions = dict(self.router.versions)
        for pod in self.pods.values():
            polls = pod.ready and pod.version not in self.silent
            if polls and versions.get(pod.version, UNPOLLED) == UNPOLLED:
                versions[pod.version] = RoutedVersion(VersionState.INACTIVE)
        for name, found in versions.items():
            if found.state is VersionState.DRAINING and name not in self.pinned:
                versions[name] = replace(found, state=VersionState.DRAINED, drained_at=self.now)
        self.router = replace(
            self.router, versions=versions, exists=self.router.exists or bool(versions)
        )

    def remove(self, name):
        version = self.pods[name].version
        super().remove(name)
        if (
            version in self.pinned
            and version != self.router.current
            and not self.sizes().get(version)
        ):
            self.stranded.append(version)

    def do(self, step):
        match step:
            case steps.Route():
                self._route(step.version, step.percent)
            case steps.StartGate():
                rollout = self.pool.status.rollout
                outcome = "failed" if step.version in self.failing else "completed"
                self.gates[rollout.version, rollout.started_at, rollout.step] = outcome
            case steps.DeleteVersion():
                self.stranded += {step.version} & self.pinned
                left = {k: v for k, v in self.router.versions.items() if k != step.version}
                self.router = replace(self.router, versions=left)
            case steps.LeaveRouter():
                self.router = replace(self.router, manager=None, exists=not step.delete)
            case steps.ProbeVersion():
                versions = self.router.versions | {step.version: UNPOLLED}
                self.router = replace(self.router, versions=versions)
            case _:
                super().do(step)

    def _state(self):
        return [*super()._state(), self.router, self.gates.copy()]

    def _route(self, version, percent):
        self.routes.append((version, percent))
        before = self.router
        if percent is None:
            ramping = None if before.ramping == version else before.ramping
            after = replace(before, current=version, ramping=ramping)
        else:
            after = replace(before, ramping=version, ramp_percent=percent)
        versions = dict(before.versions)
        for name in {before.current, before.ramping} - {
            after.current,
            after.ramping,
            None,
            UNVERSIONED,
        }:
            versions[name] = replace(
                versions[name], state=VersionState.DRAINING, displaced_at=self.now
            )
        if version:
            state = VersionState.CURRENT if percent is None else VersionState.RAMPING
            was_current = percent is None or versions[version].was_current
            versions[version] = RoutedVersion(state, has_served=True, was_current=was_current)
        self.router = replace(
            after, versions=versions, manager=REF.manager_identity, changed_at=self.now
        )
