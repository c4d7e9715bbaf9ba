"""The number of jobs that wait in plain lists and streams."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.drivers import Access
from poolkeeper.activities.registries.redis_connection import NUMBER, RedisConnection
from poolkeeper.activities.registries.seams import Backlogs
from poolkeeper.plan.autoscale.demand import Backlog, Queue

_TYPE, _ENTRIES = TypeAdapter(bytes), TypeAdapter(list[object])
_GROUPS = TypeAdapter(list[list[bytes | int | None]])
_MOST_COUNTED = 1000


class RedisQueues:
    poll_seconds, batch_size = 1.0, 1000

    def __init__(self, access: Access) -> None:
        self._server = RedisConnection.of(access)

    async def close(self) -> None:
        await self._server.close()

    async def read_queues(self, queues: Sequence[Queue]) -> Backlogs:
        types = await self._server.query_groups(_TYPE, {q: [("TYPE", _key(q))] for q in queues})
        lists = {q: [("LLEN", _key(q))] for q in queues if types[q] == [b"list"] and not _group(q)}
        found: dict[Queue, Backlog | ExternalError] = {
            queue: Backlog(replies[0], exists=True) if isinstance(replies, list) else replies
            for queue, replies in (await self._server.query_groups(NUMBER, lists)).items()
        }
        for queue in (queue for queue in queues if queue not in found):
            try:
                found[queue] = await self._read_other(queue, types[queue])
            except ExternalError as error:
                if error.reason == "RegistryUnreachable":
                    raise
                found[queue] = error
        return found

    async def _read_other(self, queue: Queue, type_: list[bytes] | ExternalError) -> Backlog:
        if isinstance(type_, ExternalError):
            raise type_
        if type_ == [b"none"]:
            return Backlog()
        if type_ != [b"stream"]:
            expected = "a stream" if _group(queue) else "a list or a stream"
            raise ExternalError(
                "RegistryFailing", f"its key at {self._server.url} is not {expected}"
            )
        key, wanted, backlogs = _key(queue), _group(queue).encode(), []
        for fields in await self._server.query(_GROUPS, "XINFO", "GROUPS", key):
            group = dict(zip(fields[::2], fields[1::2], strict=False))
            if wanted in (b"", group.get(b"name")):
                waiting = await self._lag(key, group.get(b"lag"), group.get(b"last-delivered-id"))
                backlogs.append(Backlog(waiting, int(group.get(b"pending") or 0), exists=True))
        if not backlogs:  # The first worker creates the group.
            return Backlog(await self._server.query(NUMBER, "XLEN", key), exists=not wanted)
        return max(backlogs, key=lambda backlog: backlog.waiting + backlog.running)

    async def _lag(self, key: str, lag: object, last_delivered: object) -> int:
        """A server does not know the lag before Redis 7, or after entries have been deleted."""
        if isinstance(lag, int):
            return lag
        after = b"(" + _TYPE.validate_python(last_delivered)
        entries = "XRANGE", key, after, "+", "COUNT", _MOST_COUNTED
        return len(await self._server.query(_ENTRIES, *entries))


def _key(queue: Queue) -> str:
    return queue.name.rsplit("@", 1)[0]


def _group(queue: Queue) -> str:
    return queue.name.removeprefix(_key(queue))[1:]
