"""The process behind `sandbox up`: `python -m poolkeeper.sandbox.daemon DIRECTORY CLUSTERS`.

The daemon closes its output once the sandbox is ready, or exits with the cause as its last line.
"""

import os
import signal
import sys
from pathlib import Path

from poolkeeper.api import manifests
from poolkeeper.sandbox.background import Record
from poolkeeper.sandbox.errors import SandboxError
from poolkeeper.sandbox.processes.reaper import Identity
from poolkeeper.sandbox.stack import Sandbox


def serve(directory: Path, clusters: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    definitions = manifests.crds() + manifests.guard()
    with Sandbox.start(directory, clusters=clusters, manifests=definitions) as sandbox:
        Record(Identity.of(os.getpid()), sandbox.access).write(directory)
        with (directory / "sandbox.log").open("w") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
        while True:
            signal.pause()


if __name__ == "__main__":
    try:
        serve(Path(sys.argv[1]), int(sys.argv[2]))
    except SandboxError as error:
        sys.exit(str(error))
