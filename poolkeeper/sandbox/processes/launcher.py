"""Starts processes that leave no descendants behind, and cannot outlive this process."""

import os
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from poolkeeper.sandbox.errors import SandboxError
from poolkeeper.sandbox.processes.reaper import LINEAGE, Identity, kill_lineage

Argv = Sequence[str | Path]


def python_module(name: str, *arguments: str | Path) -> Argv:
    # -P keeps the user's working directory from shadowing our imports.
    return [sys.executable, "-P", "-m", name, *arguments]


def bare_environment(*also: str) -> dict[str, str]:
    """PATH and the locale. The user's credentials, proxies and settings stay out."""
    kept = {"PATH", "LANG", "LANGUAGE", *also}
    return {k: value for k, value in os.environ.items() if k in kept or k.startswith("LC_")}


def server_environment() -> dict[str, str]:
    """GOGC and GOMAXPROCS let the user lower the CPU use of the Go programs."""
    return bare_environment("GOGC", "GOMAXPROCS")


@dataclass(frozen=True)
class Process:
    """A process whose descendants are killed when it ends, as in a container."""

    identity: Identity
    # Set once the descendants have ended too. Negative for a signal, as in `subprocess`.
    exit_code: Future[int]

    def terminate(self) -> None:
        self.identity.signal(signal.SIGTERM)

    def kill(self) -> None:
        self.identity.signal(signal.SIGKILL)


class Launcher:
    """Starts processes, and registers each with the reaper. Safe to use from any thread."""

    def __init__(self) -> None:
        env = dict(os.environ)
        self._lineage = _descend(env.pop(LINEAGE, ""))
        self._lock = threading.Lock()
        self._closed = False
        self._running: set[Process] = set()
        self._reaper = subprocess.Popen(
            python_module("poolkeeper.sandbox.processes.reaper", self._lineage),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=env,
            start_new_session=True,
        )

    def launch(
        self,
        argv: Argv,
        env: Mapping[str, str],
        log: Path,
        cwd: Path | None,
        before_exec: Callable[[], None] | None = None,
    ) -> Process:
        """`before_exec` runs in the forked child, where it must take no lock and import nothing."""
        lineage = _descend(self._lineage)
        with self._lock, log.open("ab") as output:
            if self._closed:
                raise SandboxError("the sandbox has stopped")
            child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=cwd,
                env={**env, LINEAGE: lineage},
                start_new_session=True,
                preexec_fn=before_exec,
            )
            process = Process(Identity.of(child.pid), Future())
            self._running.add(process)
            self._tell_reaper("+", process.identity)
        process.exit_code.set_running_or_notify_cancel()
        threading.Thread(target=self._collect, args=(child, process, lineage), daemon=True).start()
        return process

    def close(self) -> None:
        """Kill every process that still runs, and wait for each to end."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            running = list(self._running)
        for process in running:
            process.kill()
        wait(process.exit_code for process in running)
        # Closing the pipe is not enough: a fork of this process may hold it too.
        self._reaper.communicate(b"end\n")

    def _collect(self, child: subprocess.Popen[bytes], process: Process, lineage: str) -> None:
        code = child.wait()
        try:
            process.identity.signal_group(signal.SIGKILL)
            kill_lineage(lineage)
            with self._lock:
                self._running.discard(process)
                self._tell_reaper("-", process.identity)
        finally:
            process.exit_code.set_result(code)

    def _tell_reaper(self, change: str, leader: Identity) -> None:
        if self._reaper.stdin and not self._closed:
            with suppress(BrokenPipeError):
                self._reaper.stdin.write(f"{change} {leader.pid} {leader.born}\n".encode())


def _descend(lineage: str) -> str:
    return f"{lineage}{secrets.token_hex(8)}/"
