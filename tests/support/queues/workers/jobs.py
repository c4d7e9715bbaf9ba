"""The job that every Python worker runs. It logs its start and its end in a folder."""

import os
import socket
import time
from pathlib import Path


def work(folder, name, seconds):
    """A job without `seconds` runs until a file with its name appears."""
    _log(folder, "start", name)
    time.sleep(seconds or 0)
    while not (seconds or Path(folder, name).exists()):
        time.sleep(0.05)
    _log(folder, "end", name)


def _log(folder, event, name):
    with Path(folder, "journal").open("a") as journal:
        journal.write(
            f"{event} {name} {os.environ.get('HOSTNAME', socket.gethostname())} {time.time()}\n"
        )
