"""Keeping a RemoteDeletionWorkflow running for each lane in which a pool has pending deletions."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from temporalio.service import RPCError

from poolkeeper.activities import clock
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.backoff import Backoff
from poolkeeper.worker.signals.workflow_client import WorkflowClient

# A run may be terminated or lost, so the starter repeats the start call.
_RESTART = Backoff(first=2, longest=300)


@dataclass
class _Lane:
    fingerprint: str | None = None
    """The steps that the workflow was last woken for. None until a start call has succeeded."""
    attempts: int = 0
    due: float = 0


class DeletionStarter:
    def __init__(self, workflows: WorkflowClient, ref: PoolRef) -> None:
        self._workflows, self._ref = workflows, ref
        self._lanes: dict[str, _Lane] = {}

    async def sync(self, fingerprints: Mapping[str, str]) -> None:
        """Start each lane's workflow, and wake it if the fingerprint of its steps has changed."""
        for name in self._lanes.keys() - fingerprints.keys():
            del self._lanes[name]
            with suppress(RPCError):  # Without the signal, the workflow ends at its next retry.
                await self._workflows.finish_deletion(self._ref, name)
        for name, fingerprint in fingerprints.items():
            lane = self._lanes.setdefault(name, _Lane())
            if lane.fingerprint not in (None, fingerprint) or lane.due <= clock.monotonic():
                wake, lane.fingerprint = lane.fingerprint != fingerprint, None
                with suppress(RPCError):
                    await self._workflows.start_deletion(self._ref, name, wake=wake)
                    lane.fingerprint = fingerprint
                lane.attempts = 0 if wake else lane.attempts + 1
                lane.due = clock.monotonic() + _RESTART.delay(lane.attempts)

    def seconds_left(self) -> float | None:
        return min((lane.due - clock.monotonic() for lane in self._lanes.values()), default=None)
