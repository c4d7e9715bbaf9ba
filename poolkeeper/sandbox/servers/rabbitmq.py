"""A RabbitMQ server, for Celery workers with an AMQP broker."""

import os
import secrets
import shutil
import socket
from dataclasses import dataclass, field
from pathlib import Path

from poolkeeper.sandbox.loopback import HOST
from poolkeeper.sandbox.processes.launcher import Launcher, bare_environment
from poolkeeper.sandbox.processes.service import Service

_USERNAME = "sandbox"
_ERLANG_HOST = f"{{{HOST.replace('.', ',')}}}"
_PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
_METHOD_FRAME = b"\x01"


@dataclass(frozen=True)
class RabbitMQPorts:
    amqp: int
    distribution: int
    epmd: int


@dataclass(frozen=True)
class RabbitMQ:
    url: str  # Without credentials.
    username: str
    password: str = field(repr=False)
    service: Service


def prepare_rabbitmq(
    directory: Path, bin: Path, ports: RabbitMQPorts, launcher: Launcher
) -> RabbitMQ:
    """Write the configuration of an empty server, without starting the server."""
    data = directory / "rabbitmq"
    # The data of a start that failed would hold another password.
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir()
    password = secrets.token_hex(16)
    (data / "rabbitmq.conf").write_text(_configuration(ports.amqp, password))
    (data / "enabled_plugins").write_text("[].\n")
    # Erlang would otherwise ask DNS for the machine's name.
    (data / "inetrc").write_text(f'{{lookup, [file]}}.\n{{host, {_ERLANG_HOST}, ["localhost"]}}.\n')
    service = Service(
        "rabbitmq",
        launcher,
        [bin / "rabbitmq-server"],
        directory / "rabbitmq.log",
        _environment(data, bin, ports),
        data,
        [lambda: _answers_handshake(ports.amqp)],
    )
    return RabbitMQ(f"amqp://{HOST}:{ports.amqp}//", _USERNAME, password, service)


def _configuration(port: int, password: str) -> str:
    settings = {
        "listeners.tcp.default": f"{HOST}:{port}",
        "default_user": _USERNAME,
        "default_pass": password,
        # Celery's remote control declares such queues.
        "deprecated_features.permit.transient_nonexcl_queues": "true",
    }
    return "".join(f"{key} = {value}\n" for key, value in settings.items())


def _environment(data: Path, bin: Path, ports: RabbitMQPorts) -> dict[str, str]:
    env = bare_environment()
    return {
        **env,
        "PATH": os.pathsep.join([str(bin), env.get("PATH", os.defpath)]),
        "HOME": str(data),  # Erlang writes its cookie here.
        # RabbitMQ starts epmd, which the launcher kills with the server's other descendants.
        "ERL_EPMD_ADDRESS": HOST,
        "ERL_EPMD_PORT": str(ports.epmd),
        "ERL_INETRC": str(data / "inetrc"),
        "ERL_CRASH_DUMP_SECONDS": "0",
        # Unlike RabbitMQ's own variables, this one also reaches the short-lived Erlang node that
        # starts epmd. It sets one scheduler of each kind, and no busy waiting.
        "ERL_FLAGS": (
            f"-kernel inet_dist_use_interface {_ERLANG_HOST}"
            " +S 1:1 +SDcpu 1:1 +sbwt none +sbwtdcpu none +sbwtdio none"
        ),
        # By default, the schedulers of all sandboxes would be bound to the first CPU.
        "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_DIST_PORT": str(ports.distribution),
        "RABBITMQ_CONFIG_FILE": str(data / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(data / "enabled_plugins"),
        # Neither file exists. Naming them keeps out the settings of the machine's own RabbitMQ.
        "RABBITMQ_CONF_ENV_FILE": str(data / "rabbitmq-env.conf"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(data / "advanced.config"),
        "RABBITMQ_MNESIA_BASE": str(data / "data"),
        "RABBITMQ_LOG_BASE": str(data),
        "RABBITMQ_LOGS": "-",
        # The start script then execs Erlang, so that signals reach the server itself.
        "RUNNING_UNDER_SYSTEMD": "true",
    }


def _answers_handshake(port: int) -> bool:
    """RabbitMQ accepts AMQP connections only once its queues are recovered."""
    try:
        with socket.create_connection((HOST, port), timeout=2) as connection:
            connection.sendall(_PROTOCOL_HEADER)
            return connection.recv(1) == _METHOD_FRAME
    except OSError:
        return False
