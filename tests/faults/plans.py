"""Fault plans, their names, and how they are drawn from the writes of fault-free runs."""

import random
from dataclasses import dataclass
from itertools import chain, zip_longest

from faults.bugs import BUGS
from faults.injectors import FAULTS, Fault
from faults.restarts import Restart
from faults.temporal import CallFault
from faults.workloads import WORKLOADS, Workload

_CRASHES = "kill-before", "kill-after"
_DRAWS, _FAULT_PLANS = 4, 1020
# Each of these plans has found a bug, so it runs whatever the seed.
_REGRESSIONS = (
    "recreate+redis/valkey-restart/remove-finalizer-workerregistries-external.1",
    "route/replica-lagging/applied.1",
    "roll-out+http/unreachable/registry-delete-workers.1",
    "one-shot+github/workflow-reset/patch-pods-unregistered.1",
)
_MORE_DRAWS = {"late": 16}


@dataclass(frozen=True)
class Plan:
    """Named WORKLOAD/FAULT/WRITE.N, or WORKLOAD for no fault, or bug/NAME."""

    name: str
    workload: Workload
    kind: type = Fault
    point: tuple = ()
    bug: str = ""

    @classmethod
    def named(cls, name):
        """Raises `ValueError`."""
        bug = name.removeprefix("bug/") if name.startswith("bug/") else ""
        workload, *rest = (_one_of(BUGS, bug).plan if bug else name).split("/")
        if not rest:
            return cls(name, _one_of(WORKLOADS, workload), bug=bug)
        label, _, nth = rest[-1].rpartition(".")
        if len(rest) != 2 or not nth.isdecimal():
            raise ValueError(f"{name} is not of the form WORKLOAD/FAULT/WRITE.N")
        point = label, int(nth)
        return cls(name, _one_of(WORKLOADS, workload), _one_of(FAULTS, rest[0]), point, bug)

    @property
    def restarts_a_service(self):
        return issubclass(self.kind, Restart)

    def passed(self, outcome):
        # An activity that sees a change in time makes its signal unnecessary.
        must_fire = self.point and not (self.bug or getattr(self.kind, "verb", "") == "signal")
        if outcome.error or (must_fire and not outcome.fired):
            return False
        return BUGS[self.bug].is_caught(outcome) if self.bug else not outcome.violations


def draw(references, seed):
    """Plan both crashes at every write, and each other fault at some points, slowest first."""
    rng, spare = random.Random(seed), []
    names = [*_REGRESSIONS, *(bug.plan for bug in BUGS.values() if "/" in bug.plan)]
    for fault, kind in FAULTS.items():
        suitable = {
            name: [f"{name}/{fault}/{point}" for point in _points(name, reference, kind)]
            for name, reference in sorted(references.items())
        }
        if fault in _CRASHES:
            # This workload is the slowest, and its routing calls pass through no proxy.
            suitable["route"] = rng.sample(suitable["route"], 2)
            names += chain(*suitable.values())
        elif kind.replicas > 1:
            names += _spread(suitable, rng, first=("route", "move", "one-shot+redis"))[: 2 * _DRAWS]
        else:
            spread, count = _spread(suitable, rng), _MORE_DRAWS.get(fault, _DRAWS)
            names += spread[:count]
            # The plans that share a restart all run at once, so there can be only a few.
            spare += [] if issubclass(kind, Restart) else [spread[count:]]
    names = dict.fromkeys(names)
    missing = max(_FAULT_PLANS - len(names), 0)
    names = [*names, *[n for n in _in_turn(spare) if n not in names][:missing]]
    plans = [Plan.named(name) for name in (*names, *(f"bug/{name}" for name in BUGS))]
    rng.shuffle(plans)
    return sorted(plans, key=lambda plan: -plan.kind.delay)


def _points(name, reference, kind):
    """Where the fault can be injected. With an external registry, only at writes specific to it."""
    if issubclass(kind, CallFault):
        calls = (call.split("/") for call in reference.temporal_calls)
        return [point for verb, point in calls if verb == kind.verb]
    specific = ("registry", "add-finalizer", "remove-finalizer", "create-secrets")
    specific += ("patch-pods-runner", "patch-pods-unreg", "scale-set")
    return [
        f"{label}.{nth + 1}"
        for label, count in sorted(reference.writes.items())
        if kind.applies_to(WORKLOADS[name], label)
        if not WORKLOADS[name].registry
        or (label.startswith(specific) and "workerpools" not in label)
        for nth in range(count)
    ]


def _spread(suitable, rng, first=()):
    """Shuffle the plans so that the first ones come from as many workloads as possible."""
    order = sorted(rng.sample(sorted(suitable), len(suitable)), key=lambda name: name not in first)
    return _in_turn([rng.sample(suitable[name], len(suitable[name])) for name in order])


def _in_turn(lists):
    return [item for items in zip_longest(*lists) for item in items if item]


def _one_of(table, name):
    if name not in table:
        raise ValueError(f"{name!r} is not one of {', '.join(table)}")
    return table[name]
