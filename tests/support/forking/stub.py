"""Represents a forked process: `stub.py ADDRESS CODE ARGUMENT...`.

The process gets the stub's streams, environment, hostname, SIGTERM and SIGINT, and is killed with
the stub. The stub exits with the process's exit code.
"""

import marshal
import os
import signal
import socket
import sys

connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
connection.connect(f"\0{sys.argv[1]}")
request = sys.argv[2], sys.argv[3:], dict(os.environ), os.path.realpath("."), socket.gethostname()
socket.send_fds(connection, [marshal.dumps(request)], range(3))
pid = int(connection.recv(16))
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda number, _: os.kill(pid, number))
sys.exit(int(connection.recv(16) or 255))
