"""A connection to the primary of a registry's Redis or Valkey, whose replies are checked."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Self, TypeVar

from pydantic import TypeAdapter
from redis import exceptions

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.connecting import expect_login, login, tls_context
from poolkeeper.activities.registries.drivers import Access
from poolkeeper.activities.registries.redis_sentinel import Sentinels
from poolkeeper.activities.registries.redis_server import Command, RedisServer, explain, parse_url
from poolkeeper.api.systems.base import RedisSettings
from poolkeeper.api.systems.celery import CeleryRegistry
from poolkeeper.api.systems.redis import RedisRegistry

__all__ = ["MEMBERS", "NUMBER", "Command", "RedisConnection"]

K = TypeVar("K")
T = TypeVar("T")

_Settings = RedisSettings | RedisRegistry | CeleryRegistry

MEMBERS, NUMBER = TypeAdapter(list[bytes]), TypeAdapter(int)


class RedisConnection:
    """Every command must be safe to repeat, and every failure is an `ExternalError`."""

    def __init__(self, spec: _Settings, secret: Mapping[str, bytes]) -> None:
        self.url = spec.url
        self._source: RedisServer | Sentinels
        if spec.sentinel:
            self._source = Sentinels(spec.url, spec.sentinel, secret)
        else:
            address, database, is_encrypted = parse_url(spec.url)
            tls = tls_context(secret, encrypted=is_encrypted)
            self._source = RedisServer(spec.url, address, database, tls, login(secret))

    @classmethod
    def of(cls, access: Access) -> Self:
        spec = access.spec.settings
        assert isinstance(spec, _Settings)
        expect_login(access)
        return cls(spec, access.secret)

    async def close(self) -> None:
        await self._source.close()

    async def query(self, shape: TypeAdapter[T], *command: str | bytes | int) -> T:
        server = await self._primary()
        try:
            return shape.validate_python(await server.execute(*command))
        except Exception as error:  # On a malformed reply, redis-py's parser may raise anything.
            raise explain(server.name, error, str(command[0])) from None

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
        if not commands:
            return {key: [] for key in groups}
        server = await self._primary()
        try:
            replies = zip(commands, await server.execute_each(commands), strict=True)
            return {
                key: _checked(server, shape, list(islice(replies, len(group))))
                for key, group in groups.items()
            }
        except Exception as error:
            raise explain(server.name, error, str(commands[0][0])) from None

    async def run(
        self, shape: TypeAdapter[T], script: bytes, keys: Sequence[str], *arguments: str
    ) -> T:
        # redis-py's `register_script` falls back to SCRIPT LOAD, which the documented ACL denies.
        name = hashlib.sha1(script, usedforsecurity=False).hexdigest()
        server = await self._primary()
        try:
            try:
                reply = await server.execute("EVALSHA", name, len(keys), *keys, *arguments)
            except exceptions.NoScriptError:
                reply = await server.execute("EVAL", script, len(keys), *keys, *arguments)
            return shape.validate_python(reply)
        except Exception as error:
            raise explain(server.name, error, "Poolkeeper's script") from None

    async def _primary(self) -> RedisServer:
        return await self._source.primary() if isinstance(self._source, Sentinels) else self._source


def _checked(
    server: RedisServer, shape: TypeAdapter[T], replies: list[tuple[Command, object]]
) -> list[T] | ExternalError:
    for command, reply in replies:
        if isinstance(reply, Exception):
            return explain(server.name, reply, str(command[0]))
    return [shape.validate_python(reply) for _, reply in replies]
