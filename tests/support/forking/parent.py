"""Imports Poolkeeper, and then forks a process for each connection to its socket."""

import fcntl
import gc
import marshal
import os
import pkgutil
import select
import signal
import socket
import struct
import sys
import traceback
from importlib import import_module
from pathlib import Path

from poolkeeper.sandbox.node import hostnames

_PACKAGES = "cli", "worker", "activities"


def import_everything():
    """Also import the modules that the operator would import only on first use."""
    for name in _PACKAGES:
        package = import_module(f"poolkeeper.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    import_module("poolkeeper.sandbox.demo.versioned_worker")
    sys.path.append(str(Path(__file__).parents[2]))  # For the fault rig's planted bugs.


def run_child(connection):
    message, streams, *_ = socket.recv_fds(connection, 1 << 20, 3)
    source, sys.argv[1:], environment, folder, hostname = marshal.loads(message)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    if hostname != socket.gethostname():
        hostnames.setter(hostname)()
    os.setsid()  # Linux may share out the CPU by session, and would starve all children together.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # The client sends nothing more, so the next event on the connection is its closing.
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    connection.send(b"%d" % os.getpid())
    code = 0
    try:
        exec(source, {"__name__": "__forked__"})
    except SystemExit as error:
        code = error.code or 0
    except Exception:
        code = 1
        traceback.print_exc()
    sys.stdout.flush()
    connection.send(b"%d" % code)


def is_same_user(connection):
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return struct.unpack("3i", credentials)[1] == os.getuid()


def serve(address):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(f"\0{address}")
    listener.listen(1000)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # Otherwise each child's first collection copies every page.
    print("ready", flush=True)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if is_same_user(connection) and os.fork() == 0:
                try:
                    listener.close()
                    run_child(connection)
                finally:
                    os._exit(0)


import_everything()
serve(sys.argv[1])
