"""A kombu connection to a Celery broker. kombu blocks, so each has a thread of its own."""

import asyncio
import logging
import ssl
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from amqp import exceptions as amqp_errors
from kombu import Connection
from redis.exceptions import RedisError

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries import connecting
from poolkeeper.activities.registries.drivers import Access
from poolkeeper.activities.registries.redis_sentinel import Sentinels
from poolkeeper.activities.registries.redis_server import explain
from poolkeeper.api.kinds import Json
from poolkeeper.api.systems.base import CA_CERT, CLIENT_CERT, CLIENT_KEY
from poolkeeper.api.systems.celery import CeleryRegistry

T = TypeVar("T")

TIMEOUT = 5
DEFAULT_SEPARATOR = "\x06\x16"

# Some of these libraries' warnings quote a whole message.
for _library in ("kombu", "amqp"):
    logging.getLogger(_library).setLevel(logging.CRITICAL + 1)


def settings_of(access: Access) -> CeleryRegistry:
    spec = access.spec.settings
    assert isinstance(spec, CeleryRegistry)
    connecting.expect_login(access)
    return spec


class Broker:
    """`connect` and `close` block, and are for the commands that `run` is given."""

    def __init__(self, access: Access) -> None:
        self._spec, self._secret = settings_of(access), access.secret
        self._username, self._password = connecting.login(self._secret)
        self._is_encrypted = self._spec.url.startswith(("rediss:", "amqps:"))
        connecting.tls_context(self._secret, encrypted=self._is_encrypted)  # Checks the Secret.
        self._url, sentinel = self._spec.url, self._spec.sentinel
        # kombu's own support asks the Sentinels only when it connects, and hides why that failed.
        self._sentinels = sentinel and Sentinels(self._url, sentinel, self._secret)
        self.connection: Any = None
        self.cleanup = ExitStack()
        self._thread, self._has_ended = ThreadPoolExecutor(1, thread_name_prefix="celery"), False

    async def run(self, commands: Callable[[], T]) -> T:
        url = (await self._sentinels.primary()).name if self._sentinels else self._spec.url
        if self._has_ended:
            message = f"the connection to {self._spec.url} is closed"
            raise ExternalError("RegistryUnreachable", message)
        return await asyncio.wrap_future(self._thread.submit(self._attempt, url, commands))

    async def end(self) -> None:
        self._has_ended = True
        await asyncio.wrap_future(self._thread.submit(self.close))
        self._thread.shutdown(wait=False)
        if self._sentinels:
            await self._sentinels.close()

    def connect(self) -> Any:
        self.connection = self.cleanup.enter_context(self._open())
        self.connection.connect()
        return self.connection

    def close(self) -> None:
        self.connection = None
        with suppress(Exception):  # The broker may be down, and kombu then raises many kinds.
            self.cleanup.close()

    def explain(self, error: BaseException) -> ExternalError:
        url, cause = self._url, error
        while True:
            if isinstance(cause, RedisError):
                return explain(url, cause, "a command")
            if isinstance(cause, amqp_errors.AccessRefused):
                refusal = "wants another password or username, or denies this user a permission"
                return ExternalError("CredentialsRefused", f"{url} {refusal}")
            if isinstance(cause, amqp_errors.NotAllowed):
                refusal = "has no such virtual host for this user"
                return ExternalError("CredentialsRefused", f"{url} {refusal}")
            if (earlier := cause.__cause__ or cause.__context__) is None:
                problem = connecting.describe_failure(error)
                return ExternalError("RegistryUnreachable", f"no answer from {url}: {problem}")
            cause = earlier

    def _attempt(self, url: str, commands: Callable[[], T]) -> T:
        if url != self._url:
            self.close()
            self._url = url
        try:
            return commands()
        except Exception as error:  # Each transport has errors of its own.
            self.close()
            raise self.explain(error) from None

    def _open(self) -> Any:
        url = urlsplit(self._url)
        if is_redis := url.scheme.startswith("redis"):
            options: Json = {
                # Otherwise kombu would requeue every job that has run for an hour, on any queue.
                "ack_emulation": False,
                "global_keyprefix": self._spec.key_prefix or "",
                "sep": self._spec.separator or DEFAULT_SEPARATOR,
                "socket_timeout": TIMEOUT,
                "socket_connect_timeout": TIMEOUT,
            }
        else:
            options = {"read_timeout": TIMEOUT, "write_timeout": TIMEOUT}
        return Connection(
            self._url,
            userid=self._username and self._username.decode(),
            password=self._password and self._password.decode(),
            ssl=self._tls_options(url.hostname or "", is_redis) if self._is_encrypted else False,
            connect_timeout=TIMEOUT,
            transport_options=options | {"max_retries": 0},
        )

    def _tls_options(self, host: str, is_redis: bool) -> Json:
        """Both of kombu's transports take certificates only by path."""
        names = {CA_CERT: "ca_certs", CLIENT_CERT: "certfile", CLIENT_KEY: "keyfile"}
        options: Json = {
            name: self.cleanup.enter_context(connecting.as_file(self._secret[key]))
            for key, name in names.items()
            if self._secret.get(key, b"").strip()
        }
        options["cert_reqs"] = ssl.CERT_REQUIRED
        if is_redis:
            return {f"ssl_{k}": value for k, value in (options | {"check_hostname": True}).items()}
        return options | {"server_hostname": host}
