"""A connection to Redis or Valkey, and what its errors mean."""

import asyncio
import hashlib
import ssl
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import TypeAdapter
from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Connection, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from poolkeeper.activities import tracing
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.connecting import (
    describe_failure,
    expect_login,
    login,
    tls_context,
)
from poolkeeper.activities.registries.drivers import Access
from poolkeeper.api.systems.base import RedisSettings

K = TypeVar("K")
T = TypeVar("T")

Command = tuple[str | bytes | int | float, ...]

MEMBERS, NUMBER = TypeAdapter(list[bytes]), TypeAdapter(int)

TIMEOUT = 5.0
_CONNECTIONS = 8
_DEFAULT_PORT = 6379

_KNOWN_ERRORS: dict[type[Exception], tuple[str, str]] = {
    exceptions.AuthenticationError: ("CredentialsRefused", "wants another password or username"),
    exceptions.NoPermissionError: ("CredentialsRefused", "denies this user a command or a key"),
    exceptions.BusyLoadingError: ("RegistryUnreachable", "is still loading its data"),
    exceptions.ReadOnlyError: ("RegistryFailing", "is a read-only replica"),
    exceptions.OutOfMemoryError: ("RegistryFailing", "is out of memory"),
    exceptions.AskError: ("RegistryFailing", "is a cluster node that does not hold these keys"),
}


class _Connection(Connection):
    """redis-py's own TLS connection takes a client key only from a permanent file."""

    def __init__(self, *, tls: ssl.SSLContext | None, **options: Any) -> None:
        super().__init__(**options)
        self._tls = tls

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "ssl": self._tls}


class RedisConnection:
    """Every command must be safe to repeat, and every failure is an `ExternalError`."""

    def __init__(self, url: str, secret: Mapping[str, bytes]) -> None:
        self.url = url
        try:
            parts = urlsplit(url)
            port = parts.port or _DEFAULT_PORT
        except ValueError:
            raise ExternalError("RegistryUnreachable", f"{url} has no valid host or port") from None
        username, password = login(secret)
        self._pool = BlockingConnectionPool(
            max_connections=_CONNECTIONS,
            connection_class=_Connection,
            tls=tls_context(secret, encrypted=parts.scheme == "rediss"),
            host=parts.hostname,
            port=port,
            db=int(parts.path.strip("/") or 0),
            username=username,
            password=password,
            protocol=2,
            # On Python 3.11, redis-py's timeout can swallow a cancellation. `_execute` has its own.
            socket_timeout=None,
            # The network may have dropped a connection that was idle.
            retry=Retry(NoBackoff(), 1, (exceptions.ConnectionError,)),
        )
        self._client = Redis(connection_pool=self._pool)
        # Replies are checked as the server sent them.
        self._client.response_callbacks.clear()

    @classmethod
    def of(cls, access: Access) -> Self:
        spec = access.spec.settings
        assert isinstance(spec, RedisSettings)
        expect_login(access)
        return cls(spec.url, access.secret)

    async def close(self) -> None:
        await self._pool.disconnect()

    async def query(self, shape: TypeAdapter[T], *command: str | bytes | int) -> T:
        try:
            return shape.validate_python(await self._execute(*command))
        except Exception as error:  # On a malformed reply, redis-py's parser may raise anything.
            raise explain(self.url, error, str(command[0])) from None

    async def query_each(self, shape: TypeAdapter[T], commands: Sequence[Command]) -> list[T]:
        """Send the commands in one round trip."""
        replies = (await self.query_groups(shape, {"": commands}))[""]
        if isinstance(replies, ExternalError):
            raise replies
        return replies

    async def query_groups(
        self, shape: TypeAdapter[T], groups: Mapping[K, Sequence[Command]]
    ) -> dict[K, list[T] | ExternalError]:
        """Send all the commands in one round trip. One that is refused fails only its group."""
        commands = [command for group in groups.values() for command in group]
        try:
            async with asyncio.timeout(TIMEOUT), self._client.pipeline(transaction=False) as batch:
                for command in commands:
                    batch.execute_command(*command)
                replies = zip(commands, await batch.execute(raise_on_error=False), strict=True)
            return {
                key: self._checked(shape, list(islice(replies, len(group))))
                for key, group in groups.items()
            }
        except Exception as error:
            raise explain(self.url, error, str(commands[0][0])) from None

    async def run(self, shape: TypeAdapter[T], script: bytes, key: str, *arguments: str) -> T:
        # redis-py's `register_script` falls back to SCRIPT LOAD, which the documented ACL denies.
        name = hashlib.sha1(script, usedforsecurity=False).hexdigest()
        try:
            try:
                reply = await self._execute("EVALSHA", name, 1, key, *arguments)
            except exceptions.NoScriptError:
                reply = await self._execute("EVAL", script, 1, key, *arguments)
            return shape.validate_python(reply)
        except Exception as error:
            raise explain(self.url, error, "Poolkeeper's script") from None

    def _checked(
        self, shape: TypeAdapter[T], replies: list[tuple[Command, object]]
    ) -> list[T] | ExternalError:
        for command, reply in replies:
            if isinstance(reply, Exception):
                return explain(self.url, reply, str(command[0]))
        return [shape.validate_python(reply) for _, reply in replies]

    async def _execute(self, *command: str | bytes | int) -> object:
        with tracing.client_span(f"redis {command[0]!s}", {"db.system.name": "redis"}):
            async with asyncio.timeout(TIMEOUT):
                return await self._client.execute_command(*command)  # type: ignore[no-untyped-call]


def explain(url: str, error: Exception, command: str) -> ExternalError:
    for kind, (reason, what) in _KNOWN_ERRORS.items():
        if isinstance(error, kind):
            return ExternalError(reason, f"{url} {what}")
    if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError | OSError):
        problem = describe_failure(error)
        return ExternalError("RegistryUnreachable", f"no answer from {url}: {problem}")
    if isinstance(error, exceptions.ResponseError):
        if "ACL failure" in str(error):
            return explain(url, exceptions.NoPermissionError(), command)
        if str(error).startswith("WRONGTYPE") and command == "LLEN":
            return ExternalError("RegistryFailing", f"its key at {url} is not a list")
        return ExternalError("RegistryFailing", f"{url} answered {command} with an error")
    return ExternalError("RegistryFailing", f"{url} did not answer as Redis does")
