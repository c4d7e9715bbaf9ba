"""How many workers each cluster gets."""

import heapq
from collections.abc import Mapping
from datetime import datetime
from fractions import Fraction

from poolkeeper.api.model import parse_duration
from poolkeeper.api.names import LOCAL
from poolkeeper.plan.clusters.access import is_allowed
from poolkeeper.plan.result import Plan
from poolkeeper.plan.view import Pool, View


def divide(
    total: int, weights: Mapping[str, int], floors: Mapping[str, int] = {}
) -> dict[str, int]:
    """By Webster's method, so one more worker, or one cluster fewer, never costs a cluster one."""
    takers = {name: weight for name, weight in weights.items() if weight}
    shares = dict.fromkeys(weights, 0)
    # The method gives each at least this, so a large pool need not be dealt one by one.
    head_start = max(total - sum(floors.values()) - len(takers), 0)
    for name, weight in takers.items():
        shares[name] = max(head_start * weight // sum(takers.values()), floors.get(name, 0))

    def claim(name: str) -> tuple[Fraction, str]:
        return Fraction(2 * shares[name] + 1, takers[name]), name

    queue = sorted(map(claim, takers))
    for _ in range(total - sum(shares.values()) if queue else 0):
        name = queue[0][1]
        shares[name] += 1
        heapq.heapreplace(queue, claim(name))
    return shares


def weights_now(plan: Plan, view: View, pool: Pool) -> dict[str, int]:
    """Without the clusters that refuse the pool, or have failed over."""
    weights = {name: w for name, w in pool.spec.weights.items() if is_allowed(view, name)}
    if not any(weights.values()):
        # The spec leaves the workers nowhere to go, so but for standbys they stay where they are.
        rows = (row for row in pool.status.clusters if row.share and is_allowed(view, row.name))
        weights = dict.fromkeys(weights, 1) or {row.name: row.share for row in rows}
    left = {name: w for name, w in weights.items() if not has_failed_over(plan, view, pool, name)}
    if len(left) == len(weights):
        return weights
    takers = {name: left[name] for name in left if not unreachable_since(plan, view, pool, name)}
    # Standbys are used only when no cluster with a weight is left to take over.
    return left if any(takers.values()) else left | dict.fromkeys(takers, 1)


def unreachable_since(plan: Plan, view: View, pool: Pool, name: str) -> datetime | None:
    """It is kept in the status, so that a restart does not set the clock back."""
    blind = view.clusters[name].unsynced if name != LOCAL and name in view.clusters else None
    if blind is None:
        return None
    row = pool.placed(name)
    began = plan.now.replace(microsecond=0) if blind.cause else None
    return (row and row.unreachable_since) or began


def has_failed_over(plan: Plan, view: View, pool: Pool, name: str) -> bool:
    after = pool.spec.placement and pool.spec.placement.failover_after
    since = unreachable_since(plan, view, pool, name)
    if not (
        after
        and since
        and name in pool.spec.weights
        and plan.has_passed(since + parse_duration(after), f"cluster {name}, or failoverAfter")
    ):
        return False
    others = (other for other in pool.spec.weights if is_allowed(view, other))
    return any(not unreachable_since(plan, view, pool, other) for other in others)


def hand_over(
    shares: Mapping[str, int], had: Mapping[str, int], ready: Mapping[str, int]
) -> dict[str, int]:
    """A cluster whose share has fallen keeps its workers until others have ready ones instead."""
    sizes = {name: shares.get(name, 0) for name in {*shares, *had}}
    lacking = {name: max(share - ready.get(name, 0), 0) for name, share in shares.items()}
    to_cover = sum(lacking.values())
    for name in sorted(had):
        kept = max(min(had[name] - sizes[name], to_cover - lacking.get(name, 0)), 0)
        sizes[name] += kept
        to_cover -= kept
    return sizes
