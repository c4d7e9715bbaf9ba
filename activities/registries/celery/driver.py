"""Celery's driver. kombu blocks, so each registry's calls take turns on a thread of their own."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from amqp import exceptions as amqp_errors
from redis.exceptions import RedisError

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries import connecting
from poolkeeper.activities.registries.celery.mailbox import Mailbox
from poolkeeper.activities.registries.celery.nodes import Nodes
from poolkeeper.activities.registries.drivers import Access, Driver
from poolkeeper.activities.registries.redis_connection import explain
from poolkeeper.activities.registries.seams import Host, ProcessesByHost
from poolkeeper.api.systems.celery import CeleryRegistry

T = TypeVar("T")

# Some of these libraries' warnings quote a whole message.
for _library in ("kombu", "amqp"):
    logging.getLogger(_library).setLevel(logging.CRITICAL + 1)


class Celery:
    poll_seconds = 0.75
    # A node with the solo pool does not answer during a job, however long that is.
    missed_for = float("inf")

    def __init__(self, access: Access) -> None:
        spec = access.spec.settings
        assert isinstance(spec, CeleryRegistry)
        connecting.expect_login(access)
        self._url, self._mailbox = spec.url, Mailbox(spec, access.secret)
        self._nodes, self._is_closed = Nodes(self._mailbox), False
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="celery")

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.wrap_future(self._thread.submit(self._mailbox.close))
        self._thread.shutdown(wait=False)

    async def list_processes(self, hosts: Sequence[Host]) -> ProcessesByHost:
        return await self._run(lambda: self._nodes.list_processes(hosts))

    async def stop_intake(self, hosts: Sequence[Host]) -> None:
        await self._run(lambda: self._nodes.stop_intake(hosts))

    async def _run(self, commands: Callable[[], T]) -> T:
        if self._is_closed:
            raise ExternalError("RegistryUnreachable", f"the connection to {self._url} is closed")
        return await asyncio.wrap_future(self._thread.submit(self._attempt, commands))

    def _attempt(self, commands: Callable[[], T]) -> T:
        try:
            return commands()
        except Exception as error:  # Each transport has errors of its own.
            self._mailbox.close()
            raise self._explain(error) from None

    def _explain(self, error: BaseException) -> ExternalError:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, RedisError):
                return explain(self._url, cause, "a command")
            if isinstance(cause, amqp_errors.AccessRefused):
                refusal = "wants another password or username, or denies this user a permission"
                return ExternalError("CredentialsRefused", f"{self._url} {refusal}")
            if isinstance(cause, amqp_errors.NotAllowed):
                refusal = "has no such virtual host for this user"
                return ExternalError("CredentialsRefused", f"{self._url} {refusal}")
            cause = cause.__cause__ or cause.__context__
        problem = connecting.describe_failure(error)
        return ExternalError("RegistryUnreachable", f"no answer from {self._url}: {problem}")


DRIVER = Driver(processes=Celery)
