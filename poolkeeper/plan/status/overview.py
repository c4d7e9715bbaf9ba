"""A pool as the Temporal UI shows it: a page of Markdown, and a phase to search by.

Both follow from the stored status, so they change only just after a status write, when the workflow
observes the pool anyway.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from enum import StrEnum

from poolkeeper.api.names import LOCAL, PoolRef
from poolkeeper.api.status import PlacementStatus, PoolStatus, WorkerReport
from poolkeeper.plan.result import Deletion
from poolkeeper.plan.steps import count, describe_lane
from poolkeeper.plan.view import Pool, Unknown

_ROWS_SHOWN = 5
_LONGEST_LINE = 240
# What could be taken for markup, for the start of a link, or for a dash.
_MARKUP = re.compile(r"[\\`*_{}\[\]<>|~&#!$]|:(?=\S)|-(?=-)|(?<=-)-|(?<=www)\.")


class Phase(StrEnum):
    SETTLED = "Settled"
    PROGRESSING = "Progressing"
    DRAINING = "Draining"
    DEGRADED = "Degraded"
    DELETING = "Deleting"


def phase_of(pool: Pool | None) -> Phase:
    if pool is None or pool.deleted_at:
        return Phase.DELETING
    status = pool.status
    if status.is_true("Degraded"):
        return Phase.DEGRADED
    if status.draining_replicas:
        return Phase.DRAINING
    settled = status.is_true("Ready") and not status.is_true("Progressing")
    return Phase.SETTLED if settled else Phase.PROGRESSING


def pool_overview(ref: PoolRef, pool: Pool | Unknown | None) -> str:
    name = plain(str(ref))
    if isinstance(pool, Unknown):
        return f"**{name}** cannot be read: {plain(pool.cause or 'the watch is opening')}"
    if pool is None:
        return f"**{name}** has been deleted."
    status = pool.status
    workers = f"{status.ready_replicas} of {count(status.replicas, 'worker')} Active"
    if status.draining_replicas:
        workers += f", {status.draining_replicas} draining"
    pending = [
        f"{plain(d.target)}, since {moment(d.since)}: {plain(d.last_error or 'not yet confirmed')}"
        for d in status.pending_deletions[:_ROWS_SHOWN]
    ]
    placed_elsewhere = any(row.name != LOCAL for row in status.clusters)
    return _page(
        f"**{name}** is **{phase_of(pool)}**: {workers}.\n",
        _section("Problem", _lines(status, "Degraded")),
        _section("Progress", _lines(status, "Progressing")),
        _section("Size", [plain(line) for line in size_reasons(status)]),
        _section("Worker", [_worker(row) for row in status.busy.workers] if status.busy else []),
        _section("Deleting", pending, status.pending_deletions_total),
        _section("Version", _versions(status)),
        _section("Cluster", [_cluster(row) for row in status.clusters if placed_elsewhere]),
    )


def size_reasons(status: PoolStatus) -> list[str]:
    """Why autoscale has chosen the pool's size, or each version's."""
    if (chosen := status.autoscale) is None:
        return []
    if chosen.versions:
        return [f"{name} has {size.reason}" for name, size in chosen.versions.items()]
    return [chosen.reason] if chosen.reason else []


def deletion_overview(ref: PoolRef, lane: str, deletions: Sequence[Deletion]) -> str:
    return _page(
        f"**{plain(str(ref))}** has pending deletions in {plain(describe_lane(lane))}. They are"
        " retried until they are confirmed or abandoned. Pending Activities shows the cause.\n",
        _section("Deleting", [plain(d.target) for d in deletions if d.lane == lane]),
    )


def with_activity(overview: str, doing: Iterable[str], wake: tuple[datetime, str] | None) -> str:
    """Add what only the workflow knows."""
    timer = [f"{plain(wake[1])}, until {moment(wake[0])}"] if wake else []
    return _page(overview, _section("Doing", [*map(plain, doing)]), _section("Timer", timer))


def plain(text: str) -> str:
    """Escape untrusted text for Markdown, as a bounded part of one line."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    if len(line) > _LONGEST_LINE:
        line = f"{line[: _LONGEST_LINE - 1]}…"
    return _MARKUP.sub(r"\\\g<0>", line)


def moment(at: datetime) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _versions(status: PoolStatus) -> list[str]:
    rows = []
    for row in sorted(status.versions, key=lambda row: (-row.replicas, -row.draining_replicas)):
        state, rollout = row.state, status.rollout
        if rollout and rollout.version == row.name and rollout.percent:
            state += f" at {rollout.percent}%"
        counts = [f"{row.ready_replicas} of {row.replicas} Active"] if row.replicas else []
        counts += [f"{row.draining_replicas} draining"] if row.draining_replicas else []
        workers = ", ".join(counts) or "no workers"
        rows.append(f"{plain(row.name)} is {plain(state)}, with {workers}")
    return rows


def _worker(row: WorkerReport) -> str:
    return f"{plain(row.pod)} is {row.state}" + (f": {plain(row.message)}" if row.message else "")


def _cluster(row: PlacementStatus) -> str:
    line = f"{plain(row.name)} has {row.ready_replicas} of {row.share} Active"
    if row.unreachable_since:
        line += f", unreachable since {moment(row.unreachable_since)}"
    return line + (", failed over" if row.failed_over else "")


def _lines(status: PoolStatus, type_: str) -> list[str]:
    condition = status.condition(type_)
    return [plain(line) for line in (condition.message if condition else "").split("; ") if line]


def _section(title: str, rows: Sequence[str], total: int = 0) -> str:
    shown = list(rows[:_ROWS_SHOWN])
    if (more := max(total, len(rows)) - len(shown)) > 0:
        shown.append(f"and {more} more")
    # One tight list for all: the UI's panel is narrow, and leaves wide gaps between blocks.
    return "\n".join(f"- **{title}:** {row}" for row in shown)


def _page(*parts: str) -> str:
    return "\n".join(filter(None, parts))
