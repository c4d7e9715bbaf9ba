"""The number of jobs that wait in RQ's queues."""

from collections.abc import Sequence

from poolkeeper.activities import clock
from poolkeeper.activities.registries.drivers import Access
from poolkeeper.activities.registries.redis_connection import NUMBER, Command, RedisConnection
from poolkeeper.activities.registries.seams import Backlogs
from poolkeeper.plan.autoscale.demand import Backlog, Queue


class RqQueues:
    poll_seconds, batch_size = 1.0, 1000

    def __init__(self, access: Access) -> None:
        self._server = RedisConnection.of(access)

    async def close(self) -> None:
        await self._server.close()

    async def read_queues(self, queues: Sequence[Queue]) -> Backlogs:
        found = await self._server.query_groups(NUMBER, {q: _commands(q.name) for q in queues})
        return {
            queue: Backlog(replies[0], has_due_jobs=replies[1] > 0, exists=any(replies))
            if isinstance(replies, list)
            else replies
            for queue, replies in found.items()
        }


def _commands(name: str) -> list[Command]:
    return [
        ("LLEN", f"rq:queue:{name}"),
        ("ZCOUNT", f"rq:scheduled:{name}", "-inf", clock.now().timestamp()),
        ("SISMEMBER", "rq:queues", f"rq:queue:{name}"),
    ]
