"""Keeping a RemoteDeletionWorkflow running for each debt, and waking it when it can act."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.api.names import PoolRef, task_queue
from poolkeeper.plan.result import BatchInput
from poolkeeper.worker.signals.search_attributes import first_attributes
from poolkeeper.workflows.deletion import RemoteDeletionWorkflow

_TIMEOUT = timedelta(seconds=2)
_FIRST_CHECK, _LAST_CHECK = 2.0, 300.0


@dataclass(frozen=True)
class _Told:
    fingerprint: str | None
    """None if it could not be told."""
    delay: float
    due: float


class DeletionStarter:
    """One pool's. Making sure that a run exists adds nothing to its history."""

    def __init__(self, temporal: Client, world: Cache, ref: PoolRef) -> None:
        self._temporal, self._world, self._ref = temporal, world, ref
        self._told: dict[str, _Told] = {}

    async def attend(self, owed: Mapping[str, str]) -> None:
        for lane in self._told.keys() - owed.keys():
            del self._told[lane]
            with suppress(RPCError):  # It will find out by itself at its next try.
                handle = self._temporal.get_workflow_handle(self._ref.deletion_id(lane))
                await handle.signal("wake", "nothing is owed any more", rpc_timeout=_TIMEOUT)
        for lane, fingerprint in owed.items():
            told = self._told.get(lane)
            news = told is None or told.fingerprint not in (None, fingerprint)
            if told is None or news or told.due <= time.monotonic():
                wake = told is None or told.fingerprint != fingerprint
                delay = _FIRST_CHECK if told is None or wake else min(told.delay * 2, _LAST_CHECK)
                heard = await self._start(lane, wake=wake)
                due = time.monotonic() + delay
                self._told[lane] = _Told(fingerprint if heard else None, delay, due)

    def seconds_left(self) -> float | None:
        return min((told.due - time.monotonic() for told in self._told.values()), default=None)

    async def _start(self, lane: str, *, wake: bool) -> bool:
        try:
            await self._temporal.start_workflow(
                RemoteDeletionWorkflow.run,
                BatchInput(self._ref, lane),
                id=self._ref.deletion_id(lane),
                task_queue=task_queue(self._ref.installation),
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                search_attributes=first_attributes(self._world, self._ref, None),
                start_signal="wake" if wake else None,
                start_signal_args=["what can be deleted has changed"] if wake else [],
                rpc_timeout=_TIMEOUT,
            )
        except RPCError:
            return False
        return True
