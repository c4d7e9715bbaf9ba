"""A Valkey server, for pools with a `redis` registry."""

import socket
from pathlib import Path

from poolkeeper.sandbox.loopback import HOST
from poolkeeper.sandbox.processes.launcher import Launcher
from poolkeeper.sandbox.processes.service import Service


def valkey_service(
    directory: Path, bin: Path, port: int, password: str, launcher: Launcher
) -> Service:
    data = directory / "valkey"
    data.mkdir()
    # Any user of the machine can read a command line.
    (data / "valkey.conf").write_text(f"requirepass {password}\n")
    argv = [
        *(str(bin / "valkey-server"), "valkey.conf"),
        *("--bind", HOST, "--port", str(port)),
        # Data must survive the server being killed, but not the machine losing power.
        *("--appendonly", "yes", "--appendfsync", "no", "--save", ""),
    ]
    log = directory / "valkey.log"
    checks = [lambda: _answers_ping(port, password)]
    return Service("valkey", launcher, argv, log, cwd=data, checks=checks)


def _answers_ping(port: int, password: str) -> bool:
    """Valkey answers PING only once its data is loaded."""
    try:
        with socket.create_connection((HOST, port), timeout=2) as connection:
            connection.sendall(f"AUTH {password}\r\nPING\r\n".encode())
            with connection.makefile("rb") as replies:
                return [replies.readline(), replies.readline()] == [b"+OK\r\n", b"+PONG\r\n"]
    except OSError:
        return False
