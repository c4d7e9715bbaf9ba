"""Celery's remote control protocol, on a kombu connection. Every method blocks."""

import json
import re
import ssl
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import urlsplit

from kombu import Connection, Consumer, Exchange, Message, Producer, Queue

from poolkeeper.activities.registries import connecting
from poolkeeper.api.kinds import Json
from poolkeeper.api.systems.base import CA_CERT, CLIENT_CERT, CLIENT_KEY
from poolkeeper.api.systems.celery import CeleryRegistry

Replies = dict[str, Any]
"""By node name."""

_TIMEOUT = 5
_COMMANDS = Exchange("celery.pidbox", "fanout", durable=False, delivery_mode="transient")
_REPLIES = Exchange("reply.celery.pidbox", "direct", durable=False, delivery_mode="transient")


class Mailbox:
    """kombu's own Mailbox cannot stop waiting when the expected nodes have replied to a pattern."""

    def __init__(self, spec: CeleryRegistry, secret: Mapping[str, bytes]) -> None:
        self._spec, self._secret = spec, secret
        self._username, self._password = connecting.login(secret)
        self._is_encrypted = spec.url.startswith(("rediss:", "amqps:"))
        connecting.tls_context(secret, encrypted=self._is_encrypted)  # This checks the Secret.
        self._cleanup, self._connection = ExitStack(), None
        self._id, self._ticket, self._replies = "", "", Replies()

    def close(self) -> None:
        self._connection = None
        with suppress(Exception):  # The broker may be down, and kombu then raises many kinds.
            self._cleanup.close()

    def ask_hosts(
        self, method: str, expected: Mapping[str, int], at_least: float, at_most: float
    ) -> Replies:
        """Ask the nodes of some hosts, given how many nodes each host is known to have."""

        def is_complete(replies: Replies, waited: float) -> bool:
            found = Counter(map(host_of, replies))
            return waited >= at_least and all(found[host] >= n for host, n in expected.items())

        pattern = f".*@({'|'.join(map(re.escape, expected))})$"
        command = {"method": method, "arguments": {}, "pattern": pattern, "matcher": "pcre"}
        replies = self._call(command, is_complete, at_most)
        if not replies:
            self.close()  # Redis may have lost the reply queue's binding. Connecting restores it.
        return {node: reply for node, reply in replies.items() if host_of(node) in expected}

    def ask_nodes(
        self, method: str, nodes: Sequence[str], at_most: float, **arguments: object
    ) -> Replies:
        if not nodes:
            return {}  # A command without a destination would reach every worker.
        command = {"method": method, "arguments": arguments, "destination": list(nodes)}
        replies = self._call(command, lambda replies, _: replies.keys() >= set(nodes), at_most)
        return {node: replies[node] for node in nodes if node in replies}

    def _call(
        self, command: Json, is_complete: Callable[[Replies, float], bool], at_most: float
    ) -> Replies:
        connection = self._connection or self._connect()
        self._ticket, self._replies = str(uuid.uuid4()), {}
        reply_to = {"exchange": _REPLIES.name, "routing_key": self._id}
        Producer(connection.default_channel, _COMMANDS, auto_declare=False).publish(
            command | {"ticket": self._ticket, "reply_to": reply_to},
            serializer="json",
            # A worker that is blocked by a job should not find a pile of questions afterwards.
            expiration=_TIMEOUT,
        )
        started = time.monotonic()
        while (waited := time.monotonic() - started) < at_most:
            if is_complete(self._replies, waited):
                break
            with suppress(TimeoutError):
                connection.drain_events(timeout=0.1)
        return self._replies

    def _receive(self, message: Message) -> None:
        """Replies quote the arguments of jobs, so kombu gets no chance to decode or log one."""
        is_awaited = message.headers.get("ticket") == self._ticket
        if is_awaited and message.content_type == "application/json":
            with suppress(ValueError, TypeError, RecursionError):
                self._replies |= {**json.loads(message.body)}

    def _connect(self) -> Any:
        self._id = f"poolkeeper-{uuid.uuid4()}"
        connection = self._cleanup.enter_context(self._open())
        connection.connect()
        channel = connection.default_channel
        _COMMANDS.declare(channel=channel)
        name = f"{self._id}.{_REPLIES.name}"
        queue = Queue(
            name, _REPLIES, self._id, channel, durable=False, exclusive=True, auto_delete=True
        )
        self._cleanup.callback(queue.delete)  # Redis deletes nothing by itself.
        self._cleanup.enter_context(
            Consumer(channel, [queue], no_ack=True, on_message=self._receive)
        )
        self._connection = connection
        return connection

    def _open(self) -> Any:
        url = urlsplit(self._spec.url)
        if is_redis := url.scheme.startswith("redis"):
            options: Json = {
                # Otherwise kombu would requeue every job that has run for an hour, on any queue.
                "ack_emulation": False,
                "global_keyprefix": self._spec.key_prefix or "",
                "socket_timeout": _TIMEOUT,
                "socket_connect_timeout": _TIMEOUT,
            }
        else:
            options = {"read_timeout": _TIMEOUT, "write_timeout": _TIMEOUT}
        return Connection(
            self._spec.url,
            userid=self._username and self._username.decode(),
            password=self._password and self._password.decode(),
            ssl=self._tls_options(url.hostname or "", is_redis) if self._is_encrypted else False,
            connect_timeout=_TIMEOUT,
            transport_options=options | {"max_retries": 0},
        )

    def _tls_options(self, host: str, is_redis: bool) -> Json:
        """Both of kombu's transports take certificates only by path."""
        names = {CA_CERT: "ca_certs", CLIENT_CERT: "certfile", CLIENT_KEY: "keyfile"}
        options: Json = {
            name: self._cleanup.enter_context(connecting.as_file(self._secret[key]))
            for key, name in names.items()
            if self._secret.get(key, b"").strip()
        }
        options["cert_reqs"] = ssl.CERT_REQUIRED
        if is_redis:
            return {f"ssl_{k}": value for k, value in (options | {"check_hostname": True}).items()}
        return options | {"server_hostname": host}


def host_of(node: str) -> str:
    return node.rpartition("@")[2]
