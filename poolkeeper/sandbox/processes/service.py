"""A long-running part of the sandbox, which a test can stop, kill, pause and start again."""

import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from poolkeeper.sandbox.errors import SandboxError, last_line
from poolkeeper.sandbox.processes.launcher import Argv, Launcher, Process, server_environment

START_SECONDS = 90
STOP_SECONDS = 10
_POLL_SECONDS = 0.05


@dataclass(eq=False)
class Service:
    name: str
    launcher: Launcher = field(repr=False)
    argv: Argv = field(repr=False)
    log: Path
    env: Mapping[str, str] = field(default_factory=server_environment, repr=False)
    cwd: Path | None = None
    checks: Sequence[Callable[[], bool]] = field(default=(), repr=False)

    _process: Process | None = field(default=None, init=False, repr=False)

    @property
    def pid(self) -> int:
        return self._latest.identity.pid

    @property
    def running(self) -> bool:
        return self._process is not None and not self._process.exit_code.done()

    def start(self) -> None:
        """Start, on the same ports and data as before, and return when ready."""
        self.launch()
        self.wait_for(self.checks)

    def launch(self) -> None:
        if self.running:
            return
        try:
            self._process = self.launcher.launch(self.argv, self.env, self.log, self.cwd)
        except OSError as error:
            raise SandboxError(f"cannot start {self.name}: {error}") from None

    def wait_for(self, checks: Sequence[Callable[[], bool]]) -> None:
        """Try each check until it passes, and then the next."""
        deadline = time.monotonic() + START_SECONDS
        for passes in checks:
            while not passes():
                if not self.running:
                    cause = f"exited with code {self.wait()}: {last_line(self.log)}"
                    raise SandboxError(f"{self.name} {cause}", self.log)
                if time.monotonic() > deadline:
                    raise SandboxError(f"{self.name} was not ready in {START_SECONDS} s", self.log)
                time.sleep(_POLL_SECONDS)

    def wait(self, timeout: float | None = None) -> int:
        """The exit code, which is negative for a signal. Raises `TimeoutError`."""
        return self._latest.exit_code.result(timeout)

    def stop(self, grace_seconds: float = STOP_SECONDS) -> int:
        """SIGTERM, and SIGKILL if that is not enough. Returns the exit code."""
        self._latest.terminate()
        self.resume()
        try:
            return self.wait(grace_seconds)
        except TimeoutError:
            return self.kill()

    def kill(self) -> int:
        self._latest.kill()
        return self.wait()

    def pause(self) -> None:
        self._latest.identity.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._latest.identity.signal(signal.SIGCONT)

    @property
    def _latest(self) -> Process:
        if self._process is None:
            raise SandboxError(f"{self.name} has not been started")
        return self._process
