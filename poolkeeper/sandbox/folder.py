"""A sandbox's private folder. A marker file keeps the sandbox from emptying any other folder."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from poolkeeper.sandbox.errors import SandboxError

_MARKER = ".poolkeeper-sandbox"


@contextmanager
def acquire(directory: Path) -> Iterator[None]:
    """Lock the folder, and delete what an earlier sandbox left in it."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    marker = directory / _MARKER
    if any(directory.iterdir()) and not marker.exists():
        raise SandboxError(f"{directory} is not a sandbox's folder, and is not empty")
    directory.chmod(0o700)
    with marker.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"{directory} is in use by another sandbox") from None
        for entry in directory.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif entry != marker:
                entry.unlink()
        yield


def remove(directory: Path) -> None:
    """Delete the folder, if it is a sandbox's."""
    if (directory / _MARKER).exists():
        with acquire(directory):
            shutil.rmtree(directory)
