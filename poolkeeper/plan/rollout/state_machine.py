"""A rollout's course through its gates, steps and pauses, whatever a percent is a percent of.

Its state is kept in the pool's status, and moves only forward, on facts that stay true. So a plan
may act on a state that is not yet recorded. The exceptions say so.
"""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Protocol

from poolkeeper.api import keys
from poolkeeper.api.model import parse_duration, timestamp
from poolkeeper.api.rollout import Gate
from poolkeeper.api.status import Failure, RolloutStatus
from poolkeeper.plan.desired import Wait
from poolkeeper.plan.result import Plan
from poolkeeper.plan.view import Pool

_MENDS = "change the template, or run `poolkeeper retry`"
# Times are rounded up to the second, so that plans made moments apart agree.
_TICK = timedelta(seconds=1)


@dataclass(frozen=True)
class Pending:
    """Something that a rollout waits for."""

    what: str
    timed: bool = True
    """False if the new version is not to blame, so that the deadline does not run."""


class Track(Protocol):
    """What a rollout moves: a share of replicas, or of traffic."""

    @property
    def ready(self) -> int:
        """The new version's ready workers."""

    @property
    def skips_steps(self) -> bool:
        """There is nothing to be careful of: no version serves, or this one has before."""

    @property
    def proven(self) -> bool:
        """It has been current before, and needs no gate."""

    def reach(self, percent: int) -> Pending | None:
        """What is lacking for the new version to have that share. 0 asks if it could have any."""

    def pass_gate(self, gate: Gate) -> Pending | Failure | None:
        """Only called for a step that is recorded, since the gate's ID comes from the record."""


@dataclass
class Course:
    """Made by `follow`. Afterwards `state.percent` is the share that the version should have."""

    plan: Plan
    pool: Pool
    track: Track
    state: RolloutStatus
    waits: list[Wait] = field(default_factory=list)
    overdue: bool = False

    @property
    def last_step(self) -> int:
        return len(self.pool.spec.rollout.steps or ()) + 1

    def run(self) -> None:
        policy, version = self.pool.spec.rollout, self.state.version
        if self.pool.requests.get(keys.ABORT) == version:
            self._set(percent=0, step=0, reached_at=None, gate_passed=False, waiting_since=None)
            self.plan.fault("RolloutAborted", f"the rollout of {version} was aborted; {_MENDS}")
            return
        promoted = self.pool.requests.get(keys.PROMOTE) == version
        if promoted and 0 < self.state.step < self.last_step:
            self._move_to(self.last_step)
        while self.state.failure is None and self._leaves_step(promoted):
            hurried = promoted or self.track.skips_steps
            self._move_to(self.last_step if hurried else self.state.step + 1)

        if failure := self.state.failure:
            # Undoing changes the facts that showed the failure, so it waits for the record.
            recorded = self.pool.status.rollout
            undone = policy.on_failure == "Rollback" and recorded and recorded.failure == failure
            self._set(waiting_since=None, **({"percent": 0} if undone else {}))
            outcome = "rolled back" if undone else f"holding at {self.state.percent}%"
            self.plan.fault(failure.reason, f"{failure.message}; {outcome}; {_MENDS}")

    def _leaves_step(self, promoted: bool) -> bool:
        state, policy = self.state, self.pool.spec.rollout
        if state.step >= self.last_step:
            self._set(step=self.last_step, percent=100)
            self._wait_for(self.track.reach(100) or Pending("it to take over", timed=False))
            return False
        step = (policy.steps or [])[state.step - 1] if state.step else None
        self._set(percent=step.percent if step else 0)
        if self._wait_for(None if state.reached_at else self.track.reach(self.state.percent)):
            return False
        reached_at = state.reached_at or self.plan.now.replace(microsecond=0) + _TICK
        self._set(reached_at=reached_at)

        gate = step.gate if step else None if self.track.proven else policy.gate
        if gate and not state.gate_passed and not self._passes(gate):
            return False
        self._set(waiting_since=None)
        if (
            step
            and parse_duration(step.pause)
            and not self.plan.has_passed(
                reached_at + parse_duration(step.pause), "the end of the pause"
            )
        ):
            until = timestamp(reached_at + parse_duration(step.pause))
            return self._note("Paused", f"{state.version} has {step.percent}%, until {until}")
        if policy.strategy == "Manual" and not promoted:
            message = f"{state.version} is waiting for `poolkeeper promote {self.pool.name}`"
            return self._note("WaitingForPromotion", message)
        return True

    def _passes(self, gate: Gate) -> bool:
        recorded = self.pool.status.rollout
        if recorded is None or gate_key(recorded) != gate_key(self.state):
            return self._note("RollingOut", f"starting the gate {gate.workflow_type}")
        verdict = self.track.pass_gate(gate)
        if isinstance(verdict, Failure):
            self._set(failure=verdict)
        elif not self._wait_for(verdict):
            self._set(gate_passed=True)
        return self.state.gate_passed

    def _wait_for(self, pending: Pending | None) -> bool:
        """Returns whether there is anything to wait for, and runs the deadline if so."""
        if pending is None:
            return False
        state, policy = self.state, self.pool.spec.rollout
        self._note("RollingOut", f"rolling out {state.version}: waiting for {pending.what}")
        if not pending.timed:
            self._set(waiting_since=None)
            return True
        self.plan.deadline_running, since = True, state.waiting_since
        if since is None or self.track.ready > state.most_ready:
            since = self.plan.now.replace(microsecond=0) + _TICK
        self._set(waiting_since=since, most_ready=max(state.most_ready, self.track.ready))
        if self.plan.has_passed(
            since + parse_duration(policy.deadline), "progress, or rollout.deadline"
        ):
            self._miss_deadline(f"{state.version} waited {policy.deadline} for {pending.what}")
        return True

    def _miss_deadline(self, message: str) -> None:
        self.overdue = True
        if self.pool.spec.rollout.on_failure == "Rollback" and self.pool.status.current_version:
            self._set(failure=Failure(reason="DeadlineExceeded", message=message))
        else:
            # Nothing has to be stopped, so the rollout carries on by itself once this is mended.
            self.plan.fault("DeadlineExceeded", f"{message}; holding until that happens")

    def _move_to(self, step: int) -> None:
        self._set(step=step, reached_at=None, gate_passed=False, waiting_since=None, failure=None)

    def _note(self, reason: str, message: str) -> bool:
        self.waits.append(Wait(reason, message))
        return False

    def _set(self, **changes: object) -> None:
        self.state = self.state.model_copy(update=changes)


def follow(plan: Plan, pool: Pool, version: str, track: Track) -> Course:
    course = Course(plan, pool, track, _state(plan, pool, version))
    course.run()
    return course


def gate_key(state: RolloutStatus) -> str:
    """Tells one run of a gate from every other of the same pool."""
    return f"{state.version}/{int(state.started_at.timestamp())}/{state.step}"


def _state(plan: Plan, pool: Pool, version: str) -> RolloutStatus:
    state, retry = pool.status.rollout, pool.requests.get(keys.RETRY)
    now = plan.now.replace(microsecond=0)
    if state is None or state.version != version:
        return RolloutStatus(version=version, started_at=now, retry=retry)
    if retry == state.retry or (retry or "").partition("/")[0] != version:
        return state
    # One that was held tries its step again. One that was undone starts over.
    step = state.step if state.percent else 0
    return RolloutStatus(
        version=version,
        started_at=max(now, state.started_at + _TICK),
        step=step,
        percent=state.percent,
        retry=retry,
    )
