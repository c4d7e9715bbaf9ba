"""The number of jobs that wait in Sidekiq's queues."""

from collections.abc import Sequence

from poolkeeper.activities import clock
from poolkeeper.activities.registries.drivers import Access
from poolkeeper.activities.registries.redis_connection import NUMBER, Command, RedisConnection
from poolkeeper.activities.registries.seams import Backlogs
from poolkeeper.plan.autoscale.demand import Backlog, Queue

# A running process would have moved a due job by then. A killed one may still be listed.
_OVERDUE_SECONDS = 60


class SidekiqQueues:
    poll_seconds, batch_size = 1.0, 1000

    def __init__(self, access: Access) -> None:
        self._server = RedisConnection.of(access)

    async def close(self) -> None:
        await self._server.close()

    async def read_queues(self, queues: Sequence[Queue]) -> Backlogs:
        commands = {
            q: [("LLEN", f"queue:{q.name}"), ("SISMEMBER", "queues", q.name)] for q in queues
        }
        is_due = await self._has_due_jobs()
        return {
            queue: Backlog(replies[0], has_due_jobs=is_due, exists=any(replies))
            if isinstance(replies, list)
            else replies
            for queue, replies in (await self._server.query_groups(NUMBER, commands)).items()
        }

    async def _has_due_jobs(self) -> bool:
        """Scheduled jobs and retries of all queues share two sets, which any process empties."""
        is_running = await self._server.query(NUMBER, "SCARD", "processes")
        due = clock.now().timestamp() - (_OVERDUE_SECONDS if is_running else 0)
        counts: list[Command] = [("ZCOUNT", key, "-inf", due) for key in ("schedule", "retry")]
        return any(await self._server.query_each(NUMBER, counts))
