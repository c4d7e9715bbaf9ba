import fcntl
import gc
import marshal
import os
import select
import signal
import socket
import struct
import sys
import traceback

import poolkeeper.cli.manifests.dry_run
import poolkeeper.cli.status.display
import poolkeeper.worker.process  # noqa: F401
from poolkeeper.cli.main import app


def become(connection):
    message, streams, *_ = socket.recv_fds(connection, 1 << 20, 3)
    arguments, environment, folder = marshal.loads(message)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # The stub sends nothing more, so the next event on the connection is its death.
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    connection.send(b"%d" % os.getpid())
    code = 1
    try:
        app(arguments, prog_name="poolkeeper")
    except SystemExit as ending:
        code = ending.code or 0
    except Exception:
        traceback.print_exc()
    sys.stdout.flush()
    connection.send(b"%d" % code)


def is_ours(connection):
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return struct.unpack("3i", credentials)[1] == os.getuid()


def serve(address):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(f"\0{address}")
    listener.listen()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # Or each child's first collection copies every page.
    print("ready", flush=True)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if is_ours(connection) and os.fork() == 0:
                try:
                    listener.close()
                    become(connection)
                finally:
                    os._exit(0)


serve(sys.argv[1])
