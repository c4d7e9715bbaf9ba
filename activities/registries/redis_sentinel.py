"""Finds the primary through Redis Sentinel.

redis-py's own client asks only when it connects, so a reader would stay on a primary that the
Sentinels have lost and replaced. It also reports a wrong password as a missing primary.
"""

import asyncio
import re
from collections.abc import Mapping

from pydantic import TypeAdapter
from redis.exceptions import ResponseError

from poolkeeper.activities import clock
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.connecting import login, tls_context
from poolkeeper.activities.registries.redis_server import Address, RedisServer, explain, parse_url
from poolkeeper.api.systems.base import SENTINEL_PASSWORD, SENTINEL_USERNAME, Sentinel

_DEFAULT_PORT = 26379
_ASK_EVERY = 1.0
_TIMEOUT = 2.0
_ADDRESS: TypeAdapter[Address | None] = TypeAdapter(Address | None)
_FIELDS = TypeAdapter(list[object])


class Sentinels:
    def __init__(self, url: str, spec: Sentinel, secret: Mapping[str, bytes]) -> None:
        first, self._database, is_encrypted = parse_url(url, _DEFAULT_PORT)
        self._master_name, self._login = spec.master_name, login(secret)
        self._tls = tls_context(secret, encrypted=is_encrypted)
        others = (parse_url(f"redis://{address}")[0] for address in spec.addresses)
        their_login = login(secret, (SENTINEL_USERNAME, SENTINEL_PASSWORD))
        self._sentinels = [
            RedisServer(f"the Sentinel at {_text(address)}", address, 0, self._tls, their_login)
            for address in dict.fromkeys([first, *others])
        ]
        self._primary: RedisServer | None = None
        self._answer: RedisServer | ExternalError | None = None
        self._answered_at, self._asking = 0.0, asyncio.Lock()

    async def close(self) -> None:
        for server in filter(None, (*self._sentinels, self._primary)):
            await server.close()

    async def primary(self) -> RedisServer:
        """Return the server, whose name is its URL, that was the primary within the last second."""
        async with self._asking:
            if self._answer is None or clock.monotonic() - self._answered_at >= _ASK_EVERY:
                self._answer = await self._find()
                self._answered_at = clock.monotonic()
            if isinstance(self._answer, ExternalError):
                raise ExternalError(self._answer.reason, str(self._answer))
            return self._answer

    async def _find(self) -> RedisServer | ExternalError:
        errors = []
        for sentinel in list(self._sentinels):
            # One that fails, or outlasts the caller's patience, is asked last the next time.
            self._sentinels.append(self._sentinels.pop(0))
            try:
                primary = await self._confirm(await self._ask(sentinel))
            except ExternalError as error:
                errors.append(error)
            else:
                self._sentinels.insert(0, self._sentinels.pop())
                return primary
        # The same error each time, and a refusal before an outage.
        return min(errors, key=lambda error: (error.reason == "RegistryUnreachable", str(error)))

    async def _ask(self, sentinel: RedisServer) -> Address:
        command = "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._master_name
        try:
            async with asyncio.timeout(_TIMEOUT):
                address = _ADDRESS.validate_python(await sentinel.execute(*command))
        except Exception as error:
            if isinstance(error, ResponseError) and str(error).startswith("unknown command"):
                message = f"{_text(sentinel.address)} is not a Sentinel"
                raise ExternalError("RegistryFailing", message) from None
            found = explain(sentinel.name, error, "SENTINEL")
            hint = (
                f"; check the {SENTINEL_PASSWORD}" if found.reason == "CredentialsRefused" else ""
            )
            raise ExternalError(found.reason, f"{found}{hint}") from None
        if address is None or not re.fullmatch(r"[-\w.:]{1,253}", address[0], re.ASCII):
            message = f"{sentinel.name} knows no primary named {self._master_name}"
            raise ExternalError("RegistryFailing", message)
        return address

    async def _confirm(self, address: Address) -> RedisServer:
        """A Sentinel may be out of date. HELLO tells the role and, unlike ROLE, needs no right."""
        if (server := self._primary) is None or server.address != address:
            url = f"{'rediss' if self._tls else 'redis'}://{_text(address)}/{self._database}"
            former = server
            server = RedisServer(url, address, self._database, self._tls, self._login)
            self._primary = server
            if former:
                await former.close()
        try:
            async with asyncio.timeout(_TIMEOUT):
                fields = _FIELDS.validate_python(await server.execute("HELLO", 2))
            role = fields[fields.index(b"role") + 1]
        except Exception as error:
            raise explain(server.name, error, "HELLO") from None
        if role != b"master":
            message = f"the Sentinels name {server.name}, which is a replica"
            raise ExternalError("RegistryUnreachable", message)
        return server


def _text(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
