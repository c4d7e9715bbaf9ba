from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from poolkeeper.cli.main import app


@dataclass
class Imported:
    out: str
    err: str

    def all(self, kind):
        return [found for found in yaml.safe_load_all(self.out) if found["kind"] == kind]

    @property
    def pool(self):
        (only,) = self.all("WorkerPool")
        return only["spec"]

    @property
    def pod(self):
        return self.pool["template"]["spec"]

    @property
    def registry(self):
        (only,) = self.all("WorkerRegistry")
        (settings,) = only["spec"].values()
        return settings

    def says(self, level, *words):
        lines = (line for line in self.err.splitlines() if line.startswith(f"{level}: "))
        return any(all(word in line for word in words) for line in lines)


@pytest.fixture
def samples():
    return Path(__file__).parent / "samples"


@pytest.fixture
def sample(samples):
    """A sample's documents, to be edited."""
    return lambda name: list(yaml.safe_load_all((samples / name).read_bytes()))


@pytest.fixture
def run():
    """The command. Documents are given on standard input. Every credential here is a canary."""

    def run(*given, stdin=None, code=0):
        documents = [item for item in given if isinstance(item, dict)]
        arguments = [str(item) for item in given if not isinstance(item, dict)]
        stdin = stdin or yaml.safe_dump_all(documents, sort_keys=False)
        result = CliRunner().invoke(app, ["import", *arguments], stdin, catch_exceptions=False)
        assert code in (None, result.exit_code), result.stderr
        assert "canary" not in result.stdout + result.stderr
        return Imported(result.stdout, result.stderr)

    return run
