"""A sandbox that outlives the command that started it."""

import fcntl
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from poolkeeper.sandbox import folder
from poolkeeper.sandbox.access import Access
from poolkeeper.sandbox.errors import SandboxError
from poolkeeper.sandbox.processes.launcher import python_module
from poolkeeper.sandbox.processes.reaper import Identity
from poolkeeper.sandbox.processes.service import STOP_SECONDS
from poolkeeper.sandbox.programs import find_programs

_RECORD = "sandbox.json"


@dataclass(frozen=True)
class Record:
    """What the daemon leaves in the folder once its sandbox is ready."""

    daemon: Identity
    access: Access

    def write(self, directory: Path) -> None:
        (directory / _RECORD).write_text(json.dumps(asdict(self), indent=2))

    @classmethod
    def find(cls, directory: Path) -> Self | None:
        """The record of the sandbox that is running in the directory, if there is one."""
        try:
            fields = json.loads((directory / _RECORD).read_text())
            record = cls(Identity(**fields["daemon"]), Access(**fields["access"]))
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return record if record.daemon.alive else None


def up(directory: Path, clusters: int) -> tuple[Access, bool]:
    """How to reach the directory's sandbox, and whether this call started it."""
    with _locked(directory):
        if record := Record.find(directory):
            return record.access, False
        find_programs()  # Before the daemon starts, so that the terminal shows the download.
        return _start_daemon(directory, clusters).access, True


def access(directory: Path) -> Access:
    if record := Record.find(directory):
        return record.access
    raise SandboxError(f"no sandbox is up in {directory}: run `poolkeeper sandbox up`")


def down(directory: Path) -> bool:
    """Stop the directory's sandbox and delete the directory. True if a sandbox was running."""
    if not directory.exists():
        return False
    with _locked(directory):
        if record := Record.find(directory):
            _stop(record.daemon)
        folder.remove(directory)
        return record is not None


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
            yield
        finally:
            os.close(handle)
    except OSError as error:
        raise SandboxError(f"cannot use {directory} for a sandbox: {error}") from None


def _start_daemon(directory: Path, clusters: int) -> Record:
    daemon = subprocess.Popen(
        python_module("poolkeeper.sandbox.daemon", directory, str(clusters)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    assert daemon.stdout
    try:
        with daemon.stdout as pipe:
            output = pipe.read().strip().splitlines()
    except KeyboardInterrupt:
        daemon.terminate()
        raise
    if record := Record.find(directory):
        return record
    code = daemon.wait()
    raise SandboxError(output[-1] if output else f"the sandbox's process exited with code {code}")


def _stop(daemon: Identity) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        daemon.signal(number)
        deadline = time.monotonic() + STOP_SECONDS
        while daemon.alive and time.monotonic() < deadline:
            time.sleep(0.05)
