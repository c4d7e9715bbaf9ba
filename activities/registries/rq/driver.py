"""RQ's driver, which only reads.

RQ has no command that stops a worker's intake and leaves it running. Its `shutdown` command is no
substitute: the container would restart, and a second request or a SIGTERM would kill the job.
"""

from collections.abc import Sequence
from datetime import datetime

from pydantic import TypeAdapter

from poolkeeper.activities.registries.drivers import Access, Driver
from poolkeeper.activities.registries.redis_connection import MEMBERS, RedisConnection
from poolkeeper.activities.registries.seams import Host, Process, ProcessesByHost

_TEXT = TypeAdapter[bytes | None](bytes | None)
# All are missing once a dead worker's hash has expired.
_FIELDS = "hostname", "birth", "state", "current_job"
_WORKER = TypeAdapter(list[bytes | None])
_WITHOUT_A_JOB = (None, b"started", b"idle", b"suspended")


class Rq:
    poll_seconds = 0.5
    missed_for = 10.0

    def __init__(self, access: Access) -> None:
        self._server = RedisConnection.of(access)

    async def close(self) -> None:
        await self._server.close()

    async def list_processes(self, hosts: Sequence[Host]) -> ProcessesByHost:
        by_name = {host.name.encode(): host for host in hosts}
        found: ProcessesByHost = {host.name: [] for host in hosts}
        keys = await self._server.query(MEMBERS, "SMEMBERS", "rq:workers")
        for fields in await self._server.query_each(
            _WORKER, [("HMGET", key, *_FIELDS) for key in keys]
        ):
            hostname, birth, state, job = fields
            host = by_name.get(hostname or b"")
            if host and birth and not host.has_restarted_since(_moment(birth).timestamp()):
                found[host.name].append(await self._process(host, state, job))
        return found

    async def _process(self, host: Host, state: bytes | None, job: bytes | None) -> Process:
        if state in _WITHOUT_A_JOB and not job:
            return Process(busy=False, drained=True)
        # A worker with a backlog is never idle. Once its earlier job is done it gets SIGTERM, and
        # finishes the present one in the pod's long grace period.
        return Process(busy=True, drained=await self._began_after(job, host.drain_started))

    async def _began_after(self, job: bytes | None, moment: datetime | None) -> bool:
        began = (
            job
            and moment
            and await self._server.query(_TEXT, "HGET", b"rq:job:" + job, "started_at")
        )
        return bool(began and moment and _moment(began) > moment)


def _moment(text: bytes) -> datetime:
    return datetime.fromisoformat(text.decode())


DRIVER = Driver(processes=Rq)
