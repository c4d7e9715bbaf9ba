"""Turns the URL that a worker is given into one that a registry accepts."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import parse_qs, urlsplit

from poolkeeper.api.systems import SYSTEMS
from poolkeeper.api.systems.base import PASSWORD, USERNAME
from poolkeeper.cli.importers.queues.environment import Environment
from poolkeeper.cli.importers.queues.worker import Worker

_PORTS = {"redis": 6379, "rediss": 6379, "amqp": 5672, "amqps": 5671}
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]{0,30})://")
_VARIABLE = re.compile(r"\$\(([\w.-]+)\)|\$\{?(\w+)")
_HOST = re.compile(r"[a-z0-9._-]+|[0-9a-f]*:[0-9a-f:]+")
_VHOST = re.compile(r"/[-A-Za-z0-9._~%/]*")
# A registry's URL may have 300 characters, and its host may still gain a namespace.
_LONGEST = 220


class Unknown(Exception):
    """The input does not give the broker's address. The message quotes no part of the URL."""

    def __init__(self, cause: str, origin: str | None = None) -> None:
        super().__init__(cause)
        self.origin = origin
        """The key of a Secret or ConfigMap that holds the whole URL."""


class Unusable(Exception):
    """No registry can have this broker."""


@dataclass(frozen=True)
class Broker:
    """Has one spelling for each broker, so that its pools share a registry."""

    scheme: str
    host: str
    port: int
    path: str
    secret_keys: tuple[str, ...]
    has_options: bool

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.path}"

    @property
    def protocol(self) -> str:
        """The scheme, whether or not it has TLS."""
        return {"rediss": "redis", "amqps": "amqp"}.get(self.scheme, self.scheme)

    @property
    def is_namespaced(self) -> bool:
        """Whether the host is a Service's short name, or a StatefulSet's pod under one."""
        return bool(re.fullmatch(r"[\w-]+|[\w-]+-\d+\.[\w-]+", self.host))


def broker_of(worker: Worker, environment: Environment) -> Broker:
    if worker.broker is None:
        places = [f"{source} (envFrom)" for source in environment.unread[:5]]
        places.append("the application's own configuration")
        raise Unknown(f"the broker's URL is not in these files; look in {' or '.join(places)}")
    name, url = worker.broker.name, worker.broker.url.strip()
    scheme = match[1].lower() if (match := _SCHEME.match(url)) else None
    if scheme and scheme not in worker.schemes:
        raise Unusable(
            f"{name} is a {scheme}:// URL, and a {SYSTEMS[worker.system].title} registry takes only"
            f" {', '.join(dict.fromkeys(worker.schemes.values()))}"
        )
    if re.search(r";\s*\w+://", url):
        raise Unknown(f"{name} lists several brokers, and a registry has one address")
    # Neither the credentials nor the options are needed, so they may be unknown.
    address = url.rpartition("@")[2].partition("?")[0]
    if variable := _VARIABLE.search(address if scheme or "@" not in url else ""):
        origin = environment.origins.get(variable[1] or variable[2])
        if origin and variable[0] == url:
            raise Unknown(f"{name} comes from {origin}", origin)
        missing = (
            origin or f"the value of {(variable[1] or variable[2]).replace('...', 'a command')}"
        )
        raise Unknown(f"{name} depends on {missing}")
    try:
        broker = parse(url, worker.schemes[scheme or ""])
    except (KeyError, ValueError):
        raise Unknown(
            f"{name} is not a URL with a valid host, port and database or virtual host"
        ) from None
    if is_local(broker.host):
        raise Unusable(
            f"{name} names localhost, and the operator cannot reach a broker inside a pod; put the"
            " broker behind a Service, and import again"
        )
    return broker


def parse(url: str, scheme: str) -> Broker:
    parts = urlsplit(url)
    options = parse_qs(parts.query)
    host, path = parts.hostname or "localhost", parts.path
    # With an unescaped /, ? or # in a password, urlsplit takes credentials for the address.
    if "@" in path + parts.query + parts.fragment or not _HOST.fullmatch(host):
        raise ValueError
    if scheme.startswith("redis"):
        database = options.pop("db", [path.strip("/") or "0"])[0]
        if not re.fullmatch(r"[0-9]{1,5}", database):
            raise ValueError
        path = f"/{int(database)}"
    elif path.lower() in ("", "/", "/%2f"):
        path = "//"
    if not _VHOST.fullmatch(path) or len(host + path) > _LONGEST:
        raise ValueError
    given = {USERNAME: parts.username, PASSWORD: parts.password}
    keys = tuple(key for key, value in given.items() if options.pop(key, value))
    if _VARIABLE.fullmatch(parts.netloc.rpartition("@")[0]):
        keys = (USERNAME, PASSWORD)
    return Broker(scheme, host, parts.port or _PORTS[scheme], path, keys, bool(options))


def is_local(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    return host.partition(".")[0] == "localhost"
