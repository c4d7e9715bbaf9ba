"""The number of jobs that wait in RQ's queues."""

import math
from collections.abc import Sequence

from poolkeeper.activities import clock
from poolkeeper.activities.registries.drivers import Access
from poolkeeper.activities.registries.redis_connection import NUMBER, Command, RedisConnection
from poolkeeper.activities.registries.seams import Backlogs
from poolkeeper.plan.autoscale.demand import Backlog, Queue

# Scheduled jobs are in no hurry, and most of a read's cost is the number of its commands.
_SCHEDULES_EVERY = 5.0


class RqQueues:
    poll_seconds, batch_size = 1.0, 1000

    def __init__(self, access: Access) -> None:
        self._server = RedisConnection.of(access)
        self._details: dict[Queue, list[int]] = {}
        """The number of a queue's scheduled jobs that are due, and whether RQ lists the queue."""
        self._details_at = -math.inf

    async def close(self) -> None:
        await self._server.close()

    async def read_queues(self, queues: Sequence[Queue]) -> Backlogs:
        if clock.monotonic() > self._details_at + _SCHEDULES_EVERY:
            self._details, self._details_at = {}, clock.monotonic()
        found = await self._server.query_groups(NUMBER, {q: self._commands(q) for q in queues})
        return {
            queue: self._backlog(queue, *replies) if isinstance(replies, list) else replies
            for queue, replies in found.items()
        }

    def _commands(self, queue: Queue) -> list[Command]:
        key = f"rq:queue:{queue.name}"
        if queue in self._details:
            return [("LLEN", key)]
        due = "ZCOUNT", f"rq:scheduled:{queue.name}", "-inf", clock.now().timestamp()
        return [("LLEN", key), due, ("SISMEMBER", "rq:queues", key)]

    def _backlog(self, queue: Queue, waiting: int, *details: int) -> Backlog:
        due, is_listed = self._details.setdefault(queue, list(details))
        return Backlog(waiting, has_due_jobs=due > 0, exists=bool(waiting or due or is_listed))
