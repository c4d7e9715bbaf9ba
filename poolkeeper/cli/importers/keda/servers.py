"""Whether a trigger's server is that of the pool's registry, and a registry if there is none."""

import re
from urllib.parse import unquote

from poolkeeper.api.kinds import Json
from poolkeeper.api.systems.base import CA_CERT, CLIENT_CERT, CLIENT_KEY, PASSWORD, USERNAME
from poolkeeper.api.systems.temporal import API_KEY
from poolkeeper.cli.importers.keda.sources import Counted
from poolkeeper.cli.importers.keda.triggers import Trigger
from poolkeeper.cli.importers.manifests import non_empty, registry
from poolkeeper.cli.importers.queues.broker import Broker, is_local, parse
from poolkeeper.cli.importers.queues.registry import qualified, registry_name

_TEMPORAL = re.compile(r"temporal://(?:dns:///)?([\w.-]+):([0-9]{1,5})(/[A-Za-z0-9][\w.-]*)")
_TLS_KEYS = f"{CA_CERT}, {CLIENT_CERT} and {CLIENT_KEY}"


def server_at(url: str | None) -> Broker | None:
    if match := _TEMPORAL.fullmatch(url or ""):
        return Broker("temporal", match[1].lower(), int(match[2]), match[3], (), False)
    try:
        return parse(url, url.partition(":")[0]) if url else None
    except (KeyError, ValueError):
        return None


def is_same(one: Broker, other: Broker, namespace: str | None) -> bool:
    """A Service has several names. Without a namespace, its short name may be any of them."""
    hosts = [
        re.sub(r"\.svc(\.cluster\.local)?\.?$", "", qualified(server, namespace).host)
        for server in (one, other)
    ]
    if not namespace and (one.is_namespaced or other.is_namespaced):
        hosts = [host.partition(".")[0] for host in hosts]
    places = {(h, s.port, unquote(s.path)) for h, s in zip(hosts, (one, other), strict=True)}
    return len(places) == 1


def new_registry(trigger: Trigger, counted: Counted, namespace: str | None) -> Json:
    metadata, server = trigger.metadata, server_at(counted.url)
    if server is None or is_local(server.host):
        metadata.refuse("these files give no address at which the operator can read the queue")
    if metadata["unsafeSsl"].flag(default=False):
        metadata["unsafeSsl"].refuse("the operator always checks a server's certificate")
    server = qualified(server, namespace)
    has_secret = bool(counted.has_login or server.secret_keys or trigger.field["authenticationRef"])
    if counted.protocol == "redis":
        settings, keys = {"url": server.url}, f"{USERNAME}, {PASSWORD}, {_TLS_KEYS}"
        trigger.field.warn(
            "to read the queue, the pool gets a redis registry, which also writes a record of each"
            " worker to that server (docs/guides/redis.md). The key must be a list or a stream"
        )
    else:
        settings, keys = _temporal(trigger, server, has_secret), f"{API_KEY}, {_TLS_KEYS}"
    name = registry_name(counted.protocol, server.host.partition(".")[0], settings, has_secret)
    if has_secret:
        may_enable_tls = server.scheme == "redis" and trigger.field["authenticationRef"]
        trigger.field.todo(
            f"create the Secret {name} with the trigger's credentials, under those of the keys"
            f" {keys} that apply"
            + ("; if they enable TLS, change the registry's url to rediss" * bool(may_enable_tls))
        )
    reference = non_empty(secretRef={"name": name} if has_secret else None)
    return registry(name, namespace, {}, **{counted.protocol: settings | reference})


def _temporal(trigger: Trigger, server: Broker, has_secret: bool) -> Json:
    trigger.field.warn(
        "to read the task queue, the pool gets a temporal registry, without Worker Versioning. A"
        " container without TEMPORAL_ADDRESS in its env is given that registry's settings"
        " (docs/guides/temporal-unversioned.md)"
    )
    # KEDA uses TLS only with credentials, and a registry whenever it has a server name.
    server_name = trigger.metadata["tlsServerName"].text()
    return non_empty(
        address=f"{server.host}:{server.port}",
        namespace=server.path.removeprefix("/"),
        tls=non_empty(serverName=server_name if has_secret else None),
    )
