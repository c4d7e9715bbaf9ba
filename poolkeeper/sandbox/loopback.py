"""Reserves ports on the loopback interface, and sends readiness probes to them."""

import http.client
import json
import random
import socket
import ssl
from contextlib import ExitStack, closing
from pathlib import Path

from poolkeeper.api.kinds import Json
from poolkeeper.sandbox.errors import SandboxError

HOST = "127.0.0.1"
# Below the ephemeral range, so that no outgoing connection takes the port of a stopped service.
_PORTS = range(20000, 32768)
_TIMEOUT = 2


def reserve_port(cleanup: ExitStack) -> int:
    """A free TCP port that no other sandbox will pick until `cleanup` closes.

    The server must bind the port itself, so the reservation is on the UDP port of that number.
    """
    for port in random.SystemRandom().sample(_PORTS, 100):
        with ExitStack() as attempt, socket.socket() as trial:
            reservation = attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            try:
                reservation.bind((HOST, port))
                trial.bind((HOST, port))
            except OSError:
                continue
            cleanup.enter_context(attempt.pop_all())
            return port
    raise SandboxError(f"no free port on {HOST} between {_PORTS[0]} and {_PORTS[-1]}")


def ask(port: int, path: str) -> int:
    """The status of a GET, or 0 for no answer."""
    return _status(http.client.HTTPConnection(HOST, port, _TIMEOUT), path, {}, None)


def https_status(port: int, path: str, ca_file: Path, token: str, body: Json | None = None) -> int:
    """The status of a GET, or with a body of a POST, or 0 for no answer."""
    try:
        trust = ssl.create_default_context(cafile=ca_file)
    except OSError:
        return 0  # The server has yet to write its certificate.
    connection = http.client.HTTPSConnection(HOST, port, timeout=_TIMEOUT, context=trust)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    return _status(connection, path, headers, body)


def _status(
    connection: http.client.HTTPConnection, path: str, headers: dict[str, str], body: Json | None
) -> int:
    with closing(connection):
        try:
            if body is None:
                connection.request("GET", path, None, headers)
            else:
                connection.request("POST", path, json.dumps(body), headers)
            return connection.getresponse().status
        except (OSError, http.client.HTTPException):
            return 0
