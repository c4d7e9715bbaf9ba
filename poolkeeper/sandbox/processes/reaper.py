"""Kills the processes that a launcher started, once the launcher's own process has ended.

Run as `python -m poolkeeper.sandbox.processes.reaper LINEAGE`. The reaper reads `+ PID TIME` and
`- PID TIME` from a pipe, which the kernel closes even if the launcher is killed. (PR_SET_PDEATHSIG
exists only on Linux, misses grandchildren, and fires when the starting thread ends.)

The reaper finds a descendant by its process group or by its lineage, a path that the descendant
inherits in its environment. To escape, a process must both leave the group and clear the variable.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import psutil

LINEAGE = "POOLKEEPER_SANDBOX_LINEAGE"
_KILL_SECONDS = 5


@dataclass(frozen=True)
class Identity:
    """A process ID with its creation time, which tells it from a later process with that ID."""

    pid: int
    born: int

    @classmethod
    def of(cls, pid: int) -> Self:
        # Linux counts from the boot, whose time moves whenever the clock is set.
        epoch = psutil.boot_time() if psutil.LINUX else 0
        return cls(pid, round((psutil.Process(pid).create_time() - epoch) * 100))

    @property
    def alive(self) -> bool:
        try:
            ended = psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
            return not ended and self == self.of(self.pid)
        except psutil.Error:
            return False

    def signal(self, number: int) -> None:
        if self.alive:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def signal_group(self, number: int) -> None:
        """Signal the group that this process leads, or led: its ID is reserved until it empties."""
        with suppress(psutil.Error):
            if self != self.of(self.pid):
                return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)


def kill_lineage(lineage: str) -> None:
    """Kill every process of that lineage, and again for any that forked meanwhile."""
    deadline = time.monotonic() + _KILL_SECONDS
    while (members := _members(lineage)) and time.monotonic() < deadline:
        for member in members:
            with suppress(psutil.Error):
                member.kill()  # psutil compares creation times first.
        time.sleep(0.01)


def _members(lineage: str) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(LINEAGE, "").startswith(lineage):
                members.append(process)
    return members


def main(lineage: str) -> None:
    leaders: set[Identity] = set()
    for line in sys.stdin:
        match line.split():
            case ["+", pid, born]:
                leaders.add(Identity(int(pid), int(born)))
            case ["-", pid, born]:
                leaders.discard(Identity(int(pid), int(born)))
            case _:
                break
    for leader in leaders:
        leader.signal_group(signal.SIGKILL)
    kill_lineage(lineage)


if __name__ == "__main__":
    main(sys.argv[1])
