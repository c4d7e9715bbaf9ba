"""Forks processes from a parent that has done their imports, which are most of a start's cost.

A forked process holds a connection to whoever asked for it, and is killed when that closes.
"""

import asyncio
import marshal
import os
import socket
import subprocess
import sys
import uuid
from functools import cache
from pathlib import Path
from textwrap import dedent

_HERE = Path(__file__).parent
_RUN_POOLKEEPER = "from poolkeeper.cli.main import app; app(prog_name='poolkeeper')"


@cache
def _parent():
    """The parent exits when this process does, because its standard input then closes."""
    address = f"poolkeeper-tests-{uuid.uuid4()}"
    argv = [sys.executable, "-P", _HERE / "parent.py", address]
    process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"ready\n"
    return process, address


def python_command(code):
    """A command that runs `code`. On Linux the command is stub.py, in front of a forked process."""
    if sys.platform != "linux":
        return [sys.executable, "-P", "-c", code]
    return [sys.executable, "-I", "-S", str(_HERE / "stub.py"), _parent()[1], code]


def poolkeeper_command(setup=""):
    """The `poolkeeper` command. The Python code in `setup` runs first, in the same process."""
    return python_command(_after(setup))


async def fork_poolkeeper(arguments, env, log, setup=""):
    """Run `poolkeeper` with no stub. Returns its process ID, and a task that ends when it does."""
    _, address = await asyncio.to_thread(_parent)
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(f"\0{address}")
    request = marshal.dumps((_after(setup), arguments, env, str(Path.cwd()), socket.gethostname()))
    with Path(os.devnull).open() as nothing, log.open("a") as output:
        socket.send_fds(connection, [request], [nothing.fileno(), output.fileno(), output.fileno()])
    connection.setblocking(False)
    receive = asyncio.get_running_loop().sock_recv

    async def wait_for_exit():
        with connection:
            await receive(connection, 16)

    return int(await receive(connection, 16)), asyncio.create_task(wait_for_exit())


def _after(setup):
    return f"{dedent(setup)}\n{_RUN_POOLKEEPER}"
