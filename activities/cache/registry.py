"""What one outside registry is known to hold. It pushes nothing, so it is polled."""

import logging
import time
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Generic, TypeVar

from poolkeeper.activities.cache.collection import Expectation
from poolkeeper.activities.cache.store import Listeners
from poolkeeper.activities.registries.backend import (
    Access,
    Backend,
    ClaimBackend,
    RegistryError,
    Roll,
    RunnerBackend,
    Verdict,
)
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.view import Record, Unknown, WorkerInfo

log = logging.getLogger(__name__)

B = TypeVar("B", bound=Backend)


class RegistryCache(Generic[B]):
    def __init__(self, access: Access, backend: B, listeners: Listeners) -> None:
        self.access, self.backend, self._listeners = access, backend, listeners
        self.failures = 0
        self._blind: Unknown | None = Unknown()
        self._roll: Roll = {}
        self._read_at: dict[str, float] = {}
        # Our own writes, which a read that began before them must not undo.
        self._written: dict[tuple[str, str], tuple[float, Record | None]] = {}

    def pools(self) -> list[str]:
        return list(self._roll)

    def cached(self, ref: PoolRef) -> Mapping[str, Record] | Unknown:
        return self._blind or dict(self._roll.get(ref.name, {}))

    async def live(self, ref: PoolRef) -> Mapping[str, Record] | Unknown:
        if self._blind and self._blind.cause:
            return self._blind  # So that a registry that hangs does not hold up every lane.
        began = time.monotonic()
        try:
            records = (await self.backend.read(ref.name)).get(ref.name, {})
        except RegistryError as error:
            return self._fail(error)
        self._take(ref.name, records, began)
        return dict(records)

    async def refresh(self) -> None:
        began = time.monotonic()
        try:
            roll = await self.backend.read()
        except RegistryError as error:
            self._fail(error)
            return
        for pool in roll.keys() | self._roll.keys():
            self._take(pool, roll.get(pool, {}), began)
        self._read_at = {pool: at for pool, at in self._read_at.items() if at >= began}
        self._written = {key: write for key, write in self._written.items() if write[0] >= began}
        self.failures = 0
        self._set_blind(None)

    def _take(self, pool: str, read: Mapping[str, Record], began: float) -> None:
        if self._read_at.get(pool, began) > began:
            return
        self._read_at[pool] = began
        later = {w: r for (p, w), (at, r) in self._written.items() if p == pool and at >= began}
        records = {worker: r for worker, r in {**read, **later}.items() if r is not None}
        before = self._roll.pop(pool, {})
        if records:
            self._roll[pool] = records
        if records != before:
            self._listeners.pool_changed((self.access.namespace, pool))

    def _note(self, ref: PoolRef, worker: str, record: Record | None) -> Expectation:
        self._written[ref.name, worker] = time.monotonic(), record
        records = self._roll.setdefault(ref.name, {})
        if record is None:
            records.pop(worker, None)
        else:
            records[worker] = record
        self._listeners.pool_changed((ref.namespace, ref.name))
        return lambda: True

    def _fail(self, error: RegistryError) -> Unknown:
        self.failures += 1
        # One failure may be a blip, and is not worth a condition.
        lasting = self.failures > 1 or error.reason == "RateLimited"
        unknown = Unknown(str(error), error.reason) if lasting else Unknown()
        self._set_blind(unknown)
        return unknown

    def _set_blind(self, blind: Unknown | None) -> None:
        if blind != self._blind:
            if blind and blind.cause:
                where = self.access.namespace, self.access.name
                log.warning("WorkerRegistry %s/%s: %s", *where, blind.cause)
            self._blind = blind
            self._listeners.namespace_changed(self.access.namespace)


class ClaimRoster(RegistryCache[ClaimBackend]):
    async def register(
        self, ref: PoolRef, worker: str, listing: WorkerInfo, existing: Record | None
    ) -> Expectation:
        return await self._write(ref, self.backend.register(ref, worker, listing, existing))

    async def retire(self, ref: PoolRef, record: Record) -> Expectation:
        return await self._write(ref, self.backend.retire(ref, record))

    async def report_lost(self, ref: PoolRef, record: Record, now: datetime) -> Expectation:
        return await self._write(ref, self.backend.report_lost(ref, record, now))

    async def deregister(self, ref: PoolRef, record: Record) -> Expectation:
        await self.backend.deregister(ref, record)
        return self._note(ref, record.name, None)

    async def _write(self, ref: PoolRef, write: Awaitable[Record]) -> Expectation:
        record = await write
        return self._note(ref, record.name, record)


class RunnerRoster(RegistryCache[RunnerBackend]):
    async def enrol(
        self, ref: PoolRef, worker: str, labels: Sequence[str], group: str | None
    ) -> tuple[Record, str]:
        record, config = await self.backend.enrol(ref, worker, labels, group)
        self._note(ref, worker, record)
        return record, config

    async def remove(self, ref: PoolRef, worker: str, runner_id: str | None) -> Verdict:
        verdict = await self.backend.remove(ref, worker, runner_id)
        if verdict is not Verdict.BUSY:
            self._note(ref, worker, None)
        elif known := self._roll.get(ref.name, {}).get(worker):
            self._note(ref, worker, replace(known, busy=True))
        return verdict

    async def deregister(self, ref: PoolRef, record: Record) -> Expectation:
        if await self.remove(ref, record.name, record.uid) is Verdict.BUSY:
            raise RegistryError("Overtaken", "the runner has a job")
        return lambda: True

    # Deleting a runner is the only way to keep work from it.
    retire = deregister
