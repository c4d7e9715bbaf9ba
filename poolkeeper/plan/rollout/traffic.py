"""Moving a router's traffic: the track of a rollout, and the steps that carry it out."""

import math
from dataclasses import dataclass
from datetime import timedelta

from poolkeeper.api.model import is_too_deep, parse_duration
from poolkeeper.api.names import PoolRef
from poolkeeper.api.rollout import Gate
from poolkeeper.api.status import Failure
from poolkeeper.plan.desired import missing_workers
from poolkeeper.plan.result import Plan
from poolkeeper.plan.rollout.state_machine import Pending
from poolkeeper.plan.routing import RoutingQuery, RoutingState, VersionState
from poolkeeper.plan.steps import ProbeVersion, Route, StartGate
from poolkeeper.plan.view import Pool
from poolkeeper.plan.workers import WorkersByVersion

# As for a Deployment to be Available: one slow pod in four does not hold a rollout up.
_ENOUGH = 0.75
_FIRST_POLL_WITHIN = timedelta(seconds=10)


@dataclass(frozen=True)
class Traffic:
    plan: Plan
    ref: PoolRef
    pool: Pool
    routing: RoutingState

    @property
    def may_manage(self) -> bool:
        yielding = self.pool.spec.temporal and self.pool.spec.temporal.take_over_from
        return self.routing.manager in (None, self.ref.manager_identity, yielding)

    def route(self, current: str | None, ramping: str | None = None, percent: int = 0) -> None:
        """Plan the next change towards this routing, if it is not in place."""
        routing = self.routing
        if routing.ramping and routing.ramping not in (ramping, current):
            step = Route(routing, None, 0)
        elif current != routing.current:
            step = Route(routing, current, None)
        elif ramping and (routing.ramping, routing.ramp_percent) != (ramping, percent):
            step = Route(routing, ramping, percent)
        else:
            return
        if self.permitted():
            self.plan.add(step)

    def permitted(self) -> bool:
        if not self.may_manage:
            self.plan.fault(
                "ManagedByOther",
                f"the manager identity in Temporal is {self.routing.manager}; clear it, or name it"
                " in spec.temporal.takeOverFrom",
            )
        return self.may_manage


@dataclass(frozen=True)
class Ramp:
    """A rollout's track."""

    traffic: Traffic
    question: RoutingQuery
    version: str
    size: int
    census: WorkersByVersion

    @property
    def ready(self) -> int:
        return sum(member.active for member in self.census.serving(self.version))

    @property
    def proven(self) -> bool:
        found = self.traffic.routing.versions.get(self.version)
        return found is not None and found.was_current

    @property
    def skips_steps(self) -> bool:
        # Without a current version, what is not ramped goes to unversioned workers, if any.
        routing = self.traffic.routing
        return self.proven or not (routing.current or routing.unversioned_pollers)

    def lacks(self) -> Pending | None:
        """What the version needs before it can be given more work."""
        enough = max(math.ceil(self.size * _ENOUGH), 1)
        if not self.size:
            return Pending("spec.replicas to be at least 1")
        if lacking := missing_workers(enough, self.version, self.census):
            return Pending(lacking)
        found = self.traffic.routing.versions.get(self.version)
        if found is None or found.state is VersionState.NOT_REGISTERED:
            return Pending("its workers to poll Temporal as that version")
        return None

    def reach(self, percent: int) -> Pending | None:
        routing = self.traffic.routing
        if self.version not in routing.versions:
            self._probe()
        if lacking := self.lacks():
            return lacking
        if not percent and self._is_yet_to_poll_again():
            return Pending("its restarted workers to poll Temporal")
        # More counts too: the next step's ramp may be set before this one is recorded as reached.
        if not percent or (routing.ramping == self.version and routing.ramp_percent >= percent):
            return None
        return Pending(f"Temporal to send it {percent}%", timed=self.traffic.may_manage)

    def pass_gate(self, gate: Gate) -> Pending | Failure | None:
        outcomes, prefix = self.traffic.routing.gates, self.question.gate_id
        if is_too_deep(gate.input):
            return Pending(f"a valid input for the gate {gate.workflow_type}", timed=False)
        if not outcomes or prefix is None:
            return Pending(f"its workers to poll a workflow task queue, for {gate.workflow_type}")
        timeout = parse_duration(self.traffic.pool.spec.rollout.deadline)
        for queue, outcome in sorted(outcomes.items()):
            if outcome is None:
                self.traffic.plan.add(StartGate(self.version, gate, queue, prefix + queue, timeout))
            elif outcome not in ("running", "completed"):
                message = f"the gate {gate.workflow_type} ended as {outcome}: see {prefix}{queue}"
                return Failure(reason="GateFailed", message=message)
        if all(outcome == "completed" for outcome in outcomes.values()):
            return None
        # A gate's own timeout is the deadline.
        started = None not in outcomes.values()
        return Pending(f"the gate {gate.workflow_type}", timed=not started)

    def _is_yet_to_poll_again(self) -> bool:
        """The record of a version that was stopped says nothing of the pods that it has now."""
        routing = self.traffic.routing
        displaced_at = routing.versions[self.version].displaced_at
        started = min(member.pod.created_at for member in self.census.serving(self.version))
        if displaced_at is None or started < displaced_at:
            return False
        return routing.last_poll is None or routing.last_poll < started

    def _probe(self) -> None:
        """A server limit only makes polls fail, out of our sight. Registering says which it is."""
        rollout = self.traffic.pool.status.rollout
        since = rollout.waiting_since if rollout and rollout.version == self.version else None
        if self.ready and self.traffic.plan.has_passed(
            since and since + _FIRST_POLL_WITHIN, "the first poll"
        ):
            self.traffic.plan.add(ProbeVersion(self.version))
