"""The size of a pool, or of each of its versions, by the jobs in `autoscale.queues`.

A new size is stored in the status before any pod follows it, so the operator's replicas act alike
although each reads the queues at its own times.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from poolkeeper.api.autoscale import Autoscale, AutoscaleStatus, ChosenSize
from poolkeeper.api.model import parse_duration
from poolkeeper.plan.autoscale.bounds import MAXIMUM_IS_ZERO, Bounds
from poolkeeper.plan.autoscale.demand import UNCHANGED, Demand, Queue, Recommendation
from poolkeeper.plan.autoscale.follow import Follow
from poolkeeper.plan.autoscale.recommend import Rule
from poolkeeper.plan.autoscale.schedules import Minimum, minimum_at
from poolkeeper.plan.result import Decision, Decisions, Problem, StatusUpdate, Wait
from poolkeeper.plan.rollout.routing_query import worker_deployment_name
from poolkeeper.plan.rollout.surge import portion
from poolkeeper.plan.routing import VersionState
from poolkeeper.plan.view import Pool, Unknown, View

_PARKED_READ_EVERY = timedelta(seconds=60)


@dataclass(frozen=True)
class Sizes:
    by_version: Mapping[str, int]
    """A pool that is sized as a whole has one entry, with an empty key."""
    decisions: Sequence[Decision]


def size_pool(view: View, pool: Pool, policy: Autoscale, now: datetime) -> Sizes:
    before = pool.status.autoscale or ChosenSize(size=pool.spec.replicas)
    minimum = minimum_at(policy, now, before.size)
    scaler = _Scaler(view, pool, policy, "", before, Bounds(minimum, policy.max), policy.spare or 0)
    status = AutoscaleStatus(**dict(scaler.chosen), seen_queues=_seen(view, pool, policy))
    decisions = [*scaler.decisions(), minimum.timer, *_report(view, pool, policy, status)]
    return Sizes({"": scaler.size}, decisions)


def size_versions(
    view: View,
    pool: Pool,
    policy: Autoscale,
    running: Mapping[str, VersionState],
    target: str | None,
    now: datetime,
) -> Sizes:
    """`running` has the state of each version that should have pods."""
    stored = pool.status.autoscale
    current = next((n for n, state in running.items() if state is VersionState.CURRENT), None)
    # A new version starts as large as the one whose work it is to take over.
    start = ChosenSize(size=stored.size if stored else pool.spec.replicas)
    minimum, scalers = minimum_at(policy, now, start.size), {}
    for name, state in running.items():
        is_incoming = name != current and (name == target or state is VersionState.RAMPING)
        if name == current:
            least = minimum
        elif is_incoming:
            least = _incoming_minimum(pool, name, min(start.size, policy.max), minimum)
        else:
            size = 1 if policy.draining_min is None else policy.draining_min
            least = Minimum(size, "autoscale.drainingMin")
        spare = (policy.spare or 0) if name == current or is_incoming else 0
        before = ((stored and stored.versions) or {}).get(name, start)
        bounds = Bounds(least, max(policy.max, least.size))
        scalers[name] = _Scaler(view, pool, policy, name, before, bounds, spare)

    chosen = {name: scaler.chosen for name, scaler in scalers.items()}
    shown, seen = chosen.get(current or target or "", start), _seen(view, pool, policy)
    status = AutoscaleStatus(**dict(shown), versions=chosen, seen_queues=seen)
    decisions = [decision for scaler in scalers.values() for decision in scaler.decisions()]
    decisions += [minimum.timer, *_report(view, pool, policy, status)]
    return Sizes({name: scaler.size for name, scaler in scalers.items()}, decisions)


def check_parked(view: View, pool: Pool, version: str) -> Decisions:
    """Say so if work waits for a routed version that `replicas: 0` keeps from running."""
    queues = (Queue("", worker_deployment_name(view, pool), version),)
    bounds = Bounds(Minimum(0, "spec.replicas"), 0)
    yield (follow := Follow(version, queues, 0, bounds, Rule(), every=_PARKED_READ_EVERY))
    if isinstance(demand := view.demand.get(version), Demand) and follow.is_stuck(demand):
        message = f"work is waiting for {version}: raise spec.replicas, or set spec.autoscale"
        yield Wait("CannotGrow", message)


class _Scaler:
    """Sizes one version, or the whole pool."""

    def __init__(
        self,
        view: View,
        pool: Pool,
        policy: Autoscale,
        version: str,
        before: ChosenSize,
        bounds: Bounds,
        spare: int,
    ) -> None:
        deployment = worker_deployment_name(view, pool) if version else ""
        queues = tuple(Queue(name, deployment, version) for name in policy.queues)
        per_worker = policy.jobs_per_worker or pool.spec.capacity or 1
        keeps_busy = pool.spec.drain.timeout is not None or not pool.profile.stops_intake
        rule = Rule(per_worker, spare, keeps_busy)
        self.size = bounds.clamp(before.size)
        delay, seen = parse_duration(policy.scale_down_after), _seen(view, pool, policy)
        self._follow = Follow(version, queues, self.size, bounds, rule, delay, frozenset(seen))

        demand = view.demand.get(version, Unknown())
        is_outdated = isinstance(demand, Demand) and demand.queues != queues
        self._demand = Unknown() if is_outdated else demand
        wanted = Recommendation(before.size, UNCHANGED)
        if isinstance(self._demand, Demand):
            wanted = self._follow.choose(self._demand)
            if self.size != before.size and bounds.clamp(wanted.size) == self.size:
                wanted = Recommendation(before.size, self._demand.latest.demand)
        self.chosen = bounds.explain(wanted, before, pool)

    def decisions(self) -> Decisions:
        yield self._follow
        if isinstance(demand := self._demand, Unknown):
            held = f"the pool keeps its size, because its queues cannot be read: {demand.cause}"
            yield Problem(demand.reason, held) if demand.cause else demand
        elif self._follow.is_stuck(demand):
            yield MAXIMUM_IS_ZERO
        if self.chosen.size != self.size:
            yield Wait("Autoscaling", f"scaling to {self.chosen.reason}")


def _incoming_minimum(pool: Pool, name: str, current_size: int, usual: Minimum) -> Minimum:
    """Until a version is current it has a worker, for its first poll and its gates, and enough
    workers for the share of the work that it is about to get."""
    rollout = pool.status.rollout
    percent = rollout.percent if rollout and rollout.version == name else 0
    is_first = pool.status.current_version is None
    share = 0 if is_first else portion(current_size, percent)
    return max(usual, Minimum(max(share, 1), "the rollout"), key=lambda minimum: minimum.size)


def _seen(view: View, pool: Pool, policy: Autoscale) -> list[str]:
    seen = set((pool.status.autoscale and pool.status.autoscale.seen_queues) or ())
    seen = seen.union(*(d.found for d in view.demand.values() if isinstance(d, Demand)))
    return [name for name in policy.queues if name in seen]


def _report(view: View, pool: Pool, policy: Autoscale, status: AutoscaleStatus) -> Decisions:
    yield StatusUpdate({"autoscale": status})
    is_read = any(isinstance(demand, Demand) for demand in view.demand.values())
    title, hints = pool.profile.system.title, []
    if is_read and (unseen := [q for q in policy.queues if q not in (status.seen_queues or ())]):
        hints.append(f"{title} has never had the queue {unseen[0]!r}: check autoscale.queues")
    for peer in view.peers:
        if shared := sorted(peer.queues.intersection(policy.queues)):
            hints.append(f"pool {peer.name} also scales by {shared[0]!r}, so its jobs count twice")
    yield from (Wait("Settled", hint, ready_meanwhile=True, in_background=True) for hint in hints)
