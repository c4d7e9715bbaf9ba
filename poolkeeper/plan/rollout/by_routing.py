"""The rollout stage under a router: each version runs at full size, and its share is traffic."""

from dataclasses import dataclass, replace
from datetime import timedelta

from poolkeeper.api import keys
from poolkeeper.api.kinds import DEPLOYMENT
from poolkeeper.api.model import timestamp
from poolkeeper.api.status import RolloutStatus
from poolkeeper.plan.clusters.access import hidden, is_wanted
from poolkeeper.plan.clusters.placement import divide, weights_now
from poolkeeper.plan.desired import DesiredState, Wait, missing_workers, version_status
from poolkeeper.plan.registration.finalizers import hold
from poolkeeper.plan.result import Deletion, Plan
from poolkeeper.plan.rollout.routing_query import routing_query, trusted_routing
from poolkeeper.plan.rollout.state_machine import Course, follow
from poolkeeper.plan.rollout.sunset import Fate, fate_of
from poolkeeper.plan.rollout.traffic import Ramp, Traffic
from poolkeeper.plan.rollout.versions import Versions
from poolkeeper.plan.routing import RoutingQuery, RoutingState, VersionState
from poolkeeper.plan.steps import DeleteVersion, LeaveRouter, object_key
from poolkeeper.plan.view import Pool, Unknown, View
from poolkeeper.plan.workers import WorkersByVersion
from poolkeeper.plan.workloads.base import DesiredVersion, Sizing, is_running
from poolkeeper.plan.workloads.routed_deployments import RoutedDeployments, orders_for, stopping

_QUICKLY, _NOW_AND_THEN = timedelta(milliseconds=250), timedelta(seconds=10)
_REMEMBERED = ("has_served", "was_current", "draining_since", "drained_at")


def lay_out(
    plan: Plan, view: View, pool: Pool, versions: Versions, census: WorkersByVersion
) -> DesiredState | None:
    connection = pool.status.connection
    layout = DesiredState(RoutedDeployments(connection), None, connection=connection, census=census)
    runs = any(group.members or group.deployment for group in census.groups.values())
    if pool.deleted_at and connection is None and not runs:
        return layout  # It never reached the router, or has left it.
    routing = trusted_routing(plan, view, pool)
    if plan.loading:
        return None  # The answer is moments away, and the status may be older than the last one.
    stage = _Stage(plan, view, pool, versions, census, layout, routing)
    stage.place_versions()
    stage.direct_traffic()
    stage.sum_up()
    return layout


@dataclass
class _Stage:
    plan: Plan
    view: View
    pool: Pool
    versions: Versions
    census: WorkersByVersion
    layout: DesiredState
    routing: RoutingState | None

    @property
    def target(self) -> str | None:
        return None if self.pool.deleted_at else self.versions.accepted

    @property
    def current(self) -> str | None:
        return self.routing.current if self.routing else self.pool.status.current_version

    def place_versions(self) -> None:
        """Only versions that we made are ever here, so no other is ever sunset."""
        remembered = (row.name for row in self.pool.status.versions)
        for name in sorted({*self.versions.templates, *self.census.versions, *remembered}):
            fate = fate_of(self.plan, self.pool, self.routing, name, name == self.target)
            self.layout.orders += (orders := self._orders(name, fate))
            ending = fate.state is VersionState.DELETING and not orders
            if ending and not self._is_still_on_record(name, fate):
                continue
            memory = {field: getattr(fate, field) for field in _REMEMBERED}
            self.layout.versions.append(version_status(name, fate.state, self.census, **memory))
            self._wait_for_sunset(name, fate)

    def direct_traffic(self) -> None:
        self.layout.status["rollout"] = self._suspended_rollout()
        question = routing_query(self.view, self.pool)
        if self.routing is None or isinstance(question, Unknown):
            return
        traffic = Traffic(self.plan, self.view.ref, self.pool, self.routing)
        ours = {row.name for row in self.layout.versions}
        if self.pool.deleted_at:
            # New workflows would be pinned to it for ever, so its traffic goes first.
            if ours & {self.current, self.routing.ramping}:
                traffic.route(None if self.current in ours else self.current)
        elif self.target is not None and self.target != self.current:
            self._roll_out(traffic, question, self.target)
        elif self.target and not self._is_manual:
            traffic.route(self.current)

    def sum_up(self) -> None:
        layout, routing, status = self.layout, self.routing, self.pool.status
        orders = {order.version for order in layout.orders}
        layout.leading = self.target or (self.current if self.current in orders else None)
        counted = self.current if self.current in orders else layout.leading
        layout.shares = divide(
            self.pool.spec.replicas, weights_now(self.plan, self.view, self.pool)
        )
        row = next((row for row in layout.versions if row.name == counted), None)
        if counted in orders and not self.pool.deleted_at:
            wanted = self._size_now(counted)
            if lacking := missing_workers(wanted, counted, self.census):
                layout.waits.append(Wait("WaitingForPods", f"waiting for {lacking}"))
        if routing is None or status.connection is None:
            layout.waits.append(Wait("Connecting", "waiting for an answer from Temporal"))

        connection = routing.connection if routing else status.connection
        layout.owes = True
        if self.pool.deleted_at and not layout.versions and routing and self._has_left(routing):
            connection = None
        layout.status |= {
            "replicas": row.replicas if row else 0,
            "ready_replicas": row.ready_replicas if row else 0,
            "draining_replicas": 0,
            "selector": keys.selector(self.view.ref.labels(counted)),
            "current_version": self.current,
            "connection": connection,
            "manager_identity": routing.manager if routing else status.manager_identity,
        }
        used = status.connection
        hold(self.plan, self.view, self.pool, used is not None, used.secret_name if used else None)

    @property
    def _is_manual(self) -> bool:
        return self.pool.spec.rollout.strategy == "Manual"

    def _suspended_rollout(self) -> RolloutStatus | None:
        """While the router is silent a rollout keeps its place, and its deadline does not run."""
        rollout = self.pool.status.rollout
        if self.routing or self.pool.deleted_at or rollout is None:
            return None
        return rollout.model_copy(update={"waiting_since": None})

    def _roll_out(self, traffic: Traffic, question: RoutingQuery, target: str) -> None:
        ramp = Ramp(traffic, question, target, self._size_now(target), self.census)
        course = follow(self.plan, self.pool, target, ramp)
        state = course.state
        self.layout.status["rollout"] = state
        self.layout.waits += course.waits
        if any(wait.reason == "RollingOut" for wait in course.waits):
            self.plan.poll(self._pace(course, traffic))

        ramping = traffic.routing.ramping
        if state.percent and not state.failure and ramp.lacks() is None:
            if state.step == course.last_step:
                traffic.route(target)
            else:
                traffic.route(self.current, target, state.percent)
        elif ramping in {row.name for row in self.layout.versions}:
            # A ramp that was undone ends, and so does one to a version that was superseded.
            by_hand = self._is_manual and self.pool.requests.get(keys.ABORT) != ramping
            if not by_hand and (ramping != target or not state.percent):
                traffic.route(self.current)

    def _pace(self, course: Course, traffic: Traffic) -> timedelta:
        """Quick while the answer may change any moment, and slower the less likely that is."""
        if course.overdue or not traffic.may_manage:
            return _NOW_AND_THEN
        at_gate_for = self.plan.now - (course.state.reached_at or self.plan.now)
        return min(max(at_gate_for / 5, _QUICKLY), _NOW_AND_THEN)

    def _orders(self, name: str, fate: Fate) -> list[DesiredVersion]:
        if fate.state not in (VersionState.STOPPED, VersionState.DELETING):
            has_pinned_work = name != self.target and fate.state is not VersionState.CURRENT
            args = self.plan, self.view, self.pool, self.census
            return orders_for(*args, name, self.current, at_least=int(has_pinned_work))
        orders = []
        for cluster in (c for c, found in sorted(self.view.clusters.items()) if not found.unsynced):
            order = stopping(self.view, self.pool, cluster, name, self.census.group(cluster, name))
            if self.routing is None:
                order = replace(order, sizing=Sizing.LEFT_ALONE)
            kept = fate.state is VersionState.STOPPED and is_wanted(self.view, cluster)
            if kept or is_running(self.plan, order) or order.group.footprint:
                orders.append(order)
        return orders

    def _size_now(self, version: str) -> int:
        def size(order: DesiredVersion) -> int:
            scaled = order.sizing is not Sizing.FIXED and order.group.deployment
            return scaled.replicas if scaled else order.size

        return sum(size(order) for order in self.layout.orders if order.version == version)

    def _is_still_on_record(self, name: str, fate: Fate) -> bool:
        """For a version whose pods have stopped: delete its record, and only then forget it."""
        routing = self.routing
        deployment = self.view.ref.object_name(name)
        unseen = (object_key(cluster, DEPLOYMENT, deployment) for cluster in hidden(self.view))
        if any(key in self.pool.status.applied for key in unseen):
            return True
        if any(group.deployment for group in self.census.of_version(name)):
            return True
        if routing is not None and name not in routing.versions:
            return False
        step = DeleteVersion(name, forced=fate.forced)
        failure = self.pool.status.failures.get(step.deletion_failure_key)
        self.plan.deletions.append(
            Deletion(f"Temporal version {name}", failure.message if failure else "")
        )
        # Only once the debt is recorded. Otherwise the missing record would look like a lost one.
        recorded = any(r.name == name and r.state == fate.state for r in self.pool.status.versions)
        if (
            recorded
            and routing
            and Traffic(self.plan, self.view.ref, self.pool, routing).permitted()
        ):
            self.plan.add(step)
            self.plan.poll(_NOW_AND_THEN)
        return True

    def _wait_for_sunset(self, name: str, fate: Fate) -> None:
        if name == self.target or fate.state in (VersionState.CURRENT, VersionState.RAMPING):
            return
        if fate.state is VersionState.DRAINING:
            message = f"{name} is waiting for its pinned workflows"
            # Most drains are over soon. One that is not may take weeks, and is looked at rarely.
            since = fate.draining_since
            self.plan.poll(max((self.plan.now - since) / 5, _QUICKLY * 2) if since else None)
        elif fate.stages_end:
            verb = "stop" if fate.state is VersionState.DRAINED else "be deleted"
            message = f"{name} will {verb} at {timestamp(fate.stages_end)}"
        elif fate.state is not VersionState.DELETING:
            return
        else:
            message = f"{name} is being removed"
            if fate.forced:
                message += ", though workflows may be pinned to it"
        self.layout.waits.append(Wait("Sunsetting", message, True, in_background=True))

    def _has_left(self, routing: RoutingState) -> bool:
        """Delete the Worker Deployment, or if others have versions in it, stop managing it."""
        ours = routing.manager == self.view.ref.manager_identity
        empty = routing.exists and not routing.versions and (ours or not routing.manager)
        if ours or empty:
            self.plan.add(LeaveRouter(routing, delete=empty))
        return not (ours or empty)
