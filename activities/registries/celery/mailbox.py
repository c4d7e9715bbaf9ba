"""Celery's remote control protocol, on a kombu connection. Every method blocks."""

import json
import re
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kombu import Consumer, Exchange, Message, Producer, Queue

from poolkeeper.activities.registries.celery.broker import TIMEOUT, Broker
from poolkeeper.api.kinds import Json

Replies = dict[str, Any]
"""By node name."""

_COMMANDS = Exchange("celery.pidbox", "fanout", durable=False, delivery_mode="transient")
_REPLIES = Exchange("reply.celery.pidbox", "direct", durable=False, delivery_mode="transient")


class Mailbox:
    """kombu's own Mailbox cannot stop waiting when the expected nodes have replied to a pattern."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._id, self._ticket, self._replies = "", "", Replies()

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
            self._broker.close()  # Redis may have lost the reply queue's binding.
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
        connection = self._broker.connection or self._connect()
        self._ticket, self._replies = str(uuid.uuid4()), {}
        reply_to = {"exchange": _REPLIES.name, "routing_key": self._id}
        Producer(connection.default_channel, _COMMANDS, auto_declare=False).publish(
            command | {"ticket": self._ticket, "reply_to": reply_to},
            serializer="json",
            # A worker that is blocked by a job should not find a pile of questions afterwards.
            expiration=TIMEOUT,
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
        connection, cleanup = self._broker.connect(), self._broker.cleanup
        channel = connection.default_channel
        _COMMANDS.declare(channel=channel)
        name = f"{self._id}.{_REPLIES.name}"
        queue = Queue(
            name, _REPLIES, self._id, channel, durable=False, exclusive=True, auto_delete=True
        )
        cleanup.callback(queue.delete)  # Redis deletes nothing by itself.
        cleanup.enter_context(Consumer(channel, [queue], no_ack=True, on_message=self._receive))
        return connection


def host_of(node: str) -> str:
    return node.rpartition("@")[2]
