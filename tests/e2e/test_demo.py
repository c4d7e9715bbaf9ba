import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from rich.console import Console

from poolkeeper.sandbox.demo.driver import BrokenPromise
from poolkeeper.sandbox.demo.run import run_steps

ROOT = Path(__file__).parents[2]


def run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_wheel_has_one_top_level_name_and_all_that_runs(tmp_path):
    """`make test-install` runs the demo from it."""
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    unpacked = tmp_path / "unpacked"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(unpacked)
    assert {p.name for p in unpacked.iterdir() if p.suffix != ".dist-info"} == {"poolkeeper"}
    shipped = {p.relative_to(unpacked) for p in (unpacked / "poolkeeper").rglob("*.*")}
    for layer in ("workflows", "activities", "worker"):
        sources = {"poolkeeper" / p.relative_to(ROOT) for p in (ROOT / layer).rglob("*.py")}
        assert sources <= shipped

    assert {"workers.lua", "pool.yaml"} <= {path.name for path in shipped}
    assert "WorkerPool" in run(sys.executable, "-m", "poolkeeper", "crds", cwd=unpacked)


async def test_the_demo_fails_when_nothing_keeps_the_promises(stack):
    with pytest.raises(BrokenPromise, match="waiting for 4 Active workers"):
        await run_steps(stack, Console(file=io.StringIO()), full=True, timeout=0.5)
