"""The number of tasks that wait in Celery's queues, on Redis and on RabbitMQ."""

from collections.abc import Sequence
from contextlib import suppress

from amqp import exceptions as amqp_errors

from poolkeeper.activities import clock
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.celery.broker import DEFAULT_SEPARATOR, Broker, settings_of
from poolkeeper.activities.registries.drivers import Access
from poolkeeper.activities.registries.redis_connection import NUMBER, Command, RedisConnection
from poolkeeper.activities.registries.seams import Backlogs, QueueSource
from poolkeeper.plan.autoscale.demand import Backlog, Queue

_VISIBILITY_TIMEOUT_SECONDS = 3600  # Celery's default.


def queues_of(access: Access) -> QueueSource:
    is_redis = settings_of(access).url.startswith("redis")
    return _OnRedis(access) if is_redis else _OnRabbitMq(access)


class _OnRedis:
    """A queue is a list, and one more for each priority in use."""

    poll_seconds, batch_size = 1.0, 1000

    def __init__(self, access: Access) -> None:
        spec = settings_of(access)
        self._prefix, self._separator = spec.key_prefix or "", spec.separator or DEFAULT_SEPARATOR
        self._server = RedisConnection.of(access)
        self._bound: set[Queue] = set()

    async def close(self) -> None:
        await self._server.close()

    async def read_queues(self, queues: Sequence[Queue]) -> Backlogs:
        """Most queues use no priority, so those lists are read only if one of them exists."""
        first = await self._server.query_groups(NUMBER, {q: self._commands(q) for q in queues})
        more = {
            queue: [("LLEN", key) for key in self._priority_lists(queue)]
            for queue, replies in first.items()
            if isinstance(replies, list) and replies[1]
        }
        second = await self._server.query_groups(NUMBER, more)
        is_due = await self._has_overdue_tasks()
        return {q: self._backlog(q, first[q], second.get(q, []), is_due) for q in queues}

    async def _has_overdue_tasks(self) -> bool:
        """What a killed worker had fetched returns to its queue only through a running worker."""
        fetched_before = clock.now().timestamp() - _VISIBILITY_TIMEOUT_SECONDS
        index = f"{self._prefix}unacked_index"
        return await self._server.query(NUMBER, "ZCOUNT", index, "-inf", int(fetched_before)) > 0

    def _commands(self, queue: Queue) -> list[Command]:
        commands: list[Command] = [
            ("LLEN", self._prefix + queue.name),
            ("EXISTS", *self._priority_lists(queue)),
        ]
        if queue not in self._bound:
            # Redis keeps no empty list, but a worker that has declared the queue leaves a binding.
            commands.append(("EXISTS", f"{self._prefix}_kombu.binding.{queue.name}"))
        return commands

    def _priority_lists(self, queue: Queue) -> list[str]:
        return [f"{self._prefix}{queue.name}{self._separator}{n}" for n in range(1, 10)]

    def _backlog(
        self,
        queue: Queue,
        first: list[int] | ExternalError,
        second: list[int] | ExternalError,
        is_due: bool,
    ) -> Backlog | ExternalError:
        if isinstance(first, ExternalError):
            return first
        if isinstance(second, ExternalError):
            return second
        if any(first):
            self._bound.add(queue)
        return Backlog(first[0] + sum(second), has_due_jobs=is_due, exists=queue in self._bound)


class _OnRabbitMq:
    poll_seconds, batch_size = 1.0, 50

    def __init__(self, access: Access) -> None:
        self._broker = Broker(access)

    async def close(self) -> None:
        await self._broker.end()

    async def read_queues(self, queues: Sequence[Queue]) -> Backlogs:
        return await self._broker.run(lambda: {queue: self._read(queue.name) for queue in queues})

    def _read(self, name: str) -> Backlog | ExternalError:
        """A passive declaration creates nothing. After a refusal, py-amqp reopens the channel."""
        channel = (self._broker.connection or self._broker.connect()).default_channel
        try:
            with suppress(amqp_errors.NotFound):
                return Backlog(channel.queue_declare(name, passive=True).message_count, exists=True)
        except amqp_errors.AccessRefused as error:
            return self._broker.explain(error)
        except amqp_errors.ResourceLocked:
            return ExternalError("RegistryFailing", "it is another connection's exclusive queue")
        return Backlog()
