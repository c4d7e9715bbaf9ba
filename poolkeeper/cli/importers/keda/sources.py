"""What KEDA's Redis, RabbitMQ and Temporal triggers count, and on which server."""

from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from poolkeeper.cli.importers.fields import Field
from poolkeeper.cli.importers.keda.triggers import Trigger, count


@dataclass(frozen=True)
class Counted:
    protocol: str
    """redis, amqp or temporal."""
    url: str | None
    """None unless the input has the address. For Temporal, the path is the namespace."""
    name: Field
    jobs_per_worker: int
    activation: Field
    group: str | None = None
    """Set for a stream, and empty if the trigger names no consumer group."""
    has_login: bool = False


def counted_by(trigger: Trigger) -> Counted:
    if trigger.type not in _READERS:
        trigger.field["type"].refuse(f"autoscale reads only {', '.join(_READERS)} and cron")
    return _READERS[trigger.type](trigger)


def _list(trigger: Trigger) -> Counted:
    metadata = trigger.metadata
    return _on_redis(trigger, "listName", count(metadata["listLength"], 5), "activationListLength")


def _stream(trigger: Trigger) -> Counted:
    metadata = trigger.metadata
    group, lag = metadata["consumerGroup"].text() or "", count(metadata["lagCount"], 0)
    if group and not lag:
        metadata.refuse(
            "without lagCount, KEDA counts only the entries that workers hold, and autoscale"
            " would count the unread ones too"
        )
    metadata["pendingEntriesCount"].take()  # KEDA ignores it in the remaining cases.
    length = count(metadata["streamLength"], 5)
    return _on_redis(trigger, "stream", lag if group else length, "activationLagCount", group)


def _on_redis(
    trigger: Trigger, name: str, each: int, activation: str, group: str | None = None
) -> Counted:
    metadata = trigger.metadata
    host, port = trigger.setting("host"), trigger.setting("port")
    address = trigger.setting("address", host and port and f"{host}:{port}")
    scheme = "rediss" if metadata["enableTLS"].flag(default=False) else "redis"
    database = trigger.setting("databaseIndex", "0")
    url = address and database and f"{scheme}://{address}/{database}"
    has_login = any([trigger.has("username"), trigger.has("password")])
    return Counted("redis", url, metadata[name], each, metadata[activation], group, has_login)


def _rabbitmq(trigger: Trigger) -> Counted:
    metadata = trigger.metadata
    if metadata["mode"].text() not in (None, "QueueLength"):
        metadata["mode"].refuse("autoscale counts messages, and not their rate")
    if metadata["useRegex"].flag(default=False):
        metadata["useRegex"].refuse("autoscale.queues takes no pattern")
    for key in ("protocol", "excludeUnacknowledged", "timeout", "pageSize", "operation"):
        metadata[key].take()
    for key in ("username", "password"):
        trigger.has(key)
    each = count(metadata["value"], count(metadata["queueLength"], 20))
    url = _amqp_url(trigger.setting("host"), metadata["vhostName"].text())
    return Counted("amqp", url, metadata["queueName"], each, metadata["activationValue"])


def _amqp_url(url: str | None, vhost: str | None) -> str | None:
    """The management API's URL does not give the broker's port, so it counts as unknown."""
    try:
        parts = urlsplit(url or "")
    except ValueError:
        return None
    path = f"/{quote(vhost, safe='')}" if vhost else parts.path
    return parts._replace(path=path).geturl() if parts.scheme in ("amqp", "amqps") else None


def _temporal(trigger: Trigger) -> Counted:
    metadata = trigger.metadata
    types = {part.strip() for part in (metadata["queueTypes"].text() or "").split(",")}
    if types != {""} and not types >= {"workflow", "activity"}:
        metadata["queueTypes"].refuse("autoscale counts every type of task")
    for key in ("buildId", "selectAllActive", "selectUnversioned"):
        if str(metadata[key].take() or False).lower() != "false":
            metadata[key].refuse("autoscale knows no rule-based versioning")
    metadata["minConnectTimeout"].take()
    endpoint, namespace = trigger.setting("endpoint"), trigger.setting("namespace", "default")
    return Counted(
        "temporal",
        endpoint and namespace and f"temporal://{endpoint}/{namespace}",
        metadata["taskQueue"],
        count(metadata["targetQueueSize"], 5),
        metadata["activationTargetQueueSize"],
        has_login=trigger.has("apiKey"),
    )


_READERS: dict[str, Callable[[Trigger], Counted]] = {
    "redis": _list,
    "redis-streams": _stream,
    "rabbitmq": _rabbitmq,
    "temporal": _temporal,
}
