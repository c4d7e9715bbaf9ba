"""Gives a pod's processes their own hostname, in a UTS namespace of Linux.

The forked child makes the system calls itself. unshare(1) would need a shell to set the name, and a
shell alters the environment and turns a failed exec into an ordinary exit code.
"""

import ctypes
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from functools import cache

from poolkeeper.api.kinds import Json

# `os.unshare` and these constants need Python 3.12.
_CLONE_NEWUTS = 0x04000000
_CLONE_NEWUSER = 0x10000000
_LONGEST = 63


@cache
def supported() -> bool:
    """Whether this system lets this user give a process its own hostname."""
    if sys.platform != "linux":
        return False
    try:
        return subprocess.run(["/bin/sh", "-c", ":"], preexec_fn=setter("trial")).returncode == 0
    except (OSError, subprocess.SubprocessError):
        return False


def of(pod: Json) -> str | None:
    """The hostname that a kubelet gives the pod, or None if the pod keeps the machine's."""
    if pod["spec"].get("hostNetwork"):
        return None
    name: str = pod["spec"].get("hostname") or pod["metadata"]["name"]
    return name[:_LONGEST].rstrip("-.")


def setter(hostname: str) -> Callable[[], None]:
    """A function that sets the hostname of a child process, between its fork and its exec."""
    # The parent looks up the symbol, because another thread may hold the loader's lock at the fork.
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    uid, gid = os.geteuid(), os.getegid()
    flags, settings = _CLONE_NEWUTS, {}
    if uid != 0:
        # A user namespace grants the right to set a hostname, and the exec drops that right again.
        flags |= _CLONE_NEWUSER
        settings = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}

    def set_hostname() -> None:
        if unshare(flags) != 0:
            raise OSError(ctypes.get_errno(), "unshare failed")
        for file, text in settings.items():
            descriptor = os.open(f"/proc/self/{file}", os.O_WRONLY)
            os.write(descriptor, text.encode())
            os.close(descriptor)
        socket.sethostname(hostname)

    return set_hostname
