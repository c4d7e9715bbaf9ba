"""Workers in a scheduler of the user's own, behind the API in docs/registry-api.yaml."""

import asyncio
from datetime import datetime
from typing import Literal, TypeVar

from pydantic import AwareDatetime, ConfigDict, Field, ValidationError

from poolkeeper.activities.registries.backend import Access, RegistryError, Roll
from poolkeeper.activities.registries.connecting import expect_one_of
from poolkeeper.activities.registries.entries import (
    Entry,
    Identity,
    Reply,
    flaw,
    listing_json,
    overtaken,
    unreadable_record,
)
from poolkeeper.activities.registries.http.connection import HttpLink
from poolkeeper.api.kinds import Json
from poolkeeper.api.model import timestamp
from poolkeeper.api.names import PoolRef
from poolkeeper.api.systems.base import CA_CERT, CLIENT_CERT
from poolkeeper.api.systems.http import TOKEN, HttpRegistry
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.view import Record, WorkerInfo

R = TypeVar("R", bound=Reply)

PAGE_SIZE = 500
MAX_PAGES = 1000
_LISTING_TIMEOUT = 30.0


class _Listed(Identity):
    """What a listing must say of a worker for the others in it to be trusted."""

    model_config = Reply.model_config | ConfigDict(extra="allow")

    installation: str
    namespace: str


class _Worker(Entry):
    installation: str
    namespace: str
    busy: bool
    oldest_claim_at: AwareDatetime | None = None


class _Page(Reply):
    workers: list[_Listed] = Field(max_length=PAGE_SIZE)
    next_cursor: str | None = Field(min_length=1, max_length=1000)


class _Conflict(Reply):
    reason: Literal["Changed", "Missing"]


class _Gone(Reply):
    gone: str


class HttpScheduler:
    """Only a reply that says so means gone or empty. A bare status could be any server's."""

    pace = (1.0, 10.0)

    def __init__(self, access: Access) -> None:
        spec = access.spec.settings
        assert isinstance(spec, HttpRegistry)
        self._registry = access.name
        self._scope = {"installation": access.installation, "namespace": access.namespace}
        if spec.secret_ref:
            expect_one_of(access.secret, TOKEN, CA_CERT, CLIENT_CERT)
        self._link = HttpLink(spec.url, access.secret)

    async def close(self) -> None:
        await self._link.close()

    async def read(self, pool: str | None = None) -> Roll:
        try:
            async with asyncio.timeout(_LISTING_TIMEOUT):
                return await self._list(pool)
        except TimeoutError:
            message = f"{self._link.url} did not list its workers in {_LISTING_TIMEOUT:.0f} s"
            raise RegistryError("RegistryUnreachable", message) from None

    async def register(
        self, ref: PoolRef, worker: str, listing: WorkerInfo, existing: Record | None
    ) -> Record:
        seen = {"revision": existing.resource_version} if existing else {}
        return await self._write("PUT", ref, worker, "", listing_json(listing) | seen)

    async def retire(self, ref: PoolRef, record: Record) -> Record:
        body = {"state": WorkerState.DRAINING}
        retired = await self._write("POST", ref, record.name, "/drain", body)
        if not retired.state.retired:
            raise self._link.failing("left a worker in service after draining it")
        return retired

    async def report_lost(self, ref: PoolRef, record: Record, now: datetime) -> Record:
        body = {
            "state": WorkerState.LOST,
            "lostAt": timestamp(now),
            "revision": record.resource_version,
        }
        lost = await self._write("POST", ref, record.name, "/drain", body)
        if lost.state is not WorkerState.LOST or lost.lost_at is None:
            raise self._link.failing("did not record a worker as Lost, with its lostAt")
        return lost

    async def deregister(self, ref: PoolRef, record: Record) -> None:
        query = self._scope | {"pool": ref.name, "revision": record.resource_version}
        status, reply = await self._link.call("DELETE", f"/{record.name}", query)
        if status == 409:
            if self._parse(_Conflict, reply).reason == "Changed":
                raise overtaken(record.name)
        elif self._parse(_Gone, reply).gone != record.name:
            raise self._link.failing("answered for another worker")

    async def _list(self, pool: str | None) -> Roll:
        query = self._scope | {"limit": str(PAGE_SIZE)} | ({"pool": pool} if pool else {})
        roll: Roll = {}
        cursors: set[str] = set()
        while len(cursors) < MAX_PAGES:
            status, reply = await self._link.call("GET", "", query)
            if status != 200:
                raise self._link.failing(f"answered {status}")
            page = self._parse(_Page, reply)
            for worker in page.workers:
                roll.setdefault(worker.pool, {})[worker.id] = self._listed_record(worker, pool)
            if page.next_cursor is None:
                return roll
            if page.next_cursor in cursors:
                raise self._link.failing("gave the same cursor twice in one listing")
            cursors.add(page.next_cursor)
            query["cursor"] = page.next_cursor
        raise self._link.failing(f"listed more than {MAX_PAGES} pages")

    async def _write(self, method: str, ref: PoolRef, worker: str, verb: str, body: Json) -> Record:
        query = self._scope | {"pool": ref.name}
        status, reply = await self._link.call(method, f"/{worker}{verb}", query, body)
        if status == 409:
            self._parse(_Conflict, reply)
            raise overtaken(worker)
        record = self._record(self._parse(_Worker, reply), ref.name)
        if record.name != worker:
            raise self._link.failing("answered for another worker")
        return record

    def _listed_record(self, listed: _Listed, pool: str | None) -> Record:
        self._check_scope(listed, pool)
        try:
            worker = _Worker.model_validate_json(listed.model_dump_json(by_alias=True))
        except ValidationError as error:
            cause = f"cannot read {listed.id} at {self._link.url}: {flaw(error)}"
            return unreadable_record(self._registry, listed.id, listed.revision, cause)
        return self._record(worker, pool)

    def _check_scope(self, worker: _Listed | _Worker, pool: str | None) -> None:
        scope = {"installation": worker.installation, "namespace": worker.namespace}
        if scope != self._scope or pool not in (None, worker.pool):
            raise self._link.failing("gave a worker of another installation, namespace or pool")

    def _record(self, worker: _Worker, pool: str | None) -> Record:
        self._check_scope(worker, pool)
        return worker.record(self._registry, busy=worker.busy, oldest_claim=worker.oldest_claim_at)

    def _parse(self, shape: type[R], reply: bytes) -> R:
        try:
            return shape.model_validate_json(reply)
        except ValidationError as error:
            raise self._link.failing(f"sent a reply that cannot be read: {flaw(error)}") from None
