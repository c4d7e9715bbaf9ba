import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from poolkeeper.sandbox.background import Record

from .helpers import WITH_CHILDREN, alive, eventually

pytestmark = pytest.mark.extended

POOLKEEPER = Path(sys.executable).with_name("poolkeeper")


@pytest.fixture
def directory(tmp_path):
    path = tmp_path / "it's a sandbox"
    yield path
    run("down", path)


def run(command, directory, *options):
    argv = [POOLKEEPER, "sandbox", command, "--dir", directory, *options]
    return subprocess.run(argv, capture_output=True, text=True)


def in_shell(directory, script, *arguments):
    script = f'eval "$("$0" sandbox env)" && {script}'
    env = {**os.environ, "POOLKEEPER_SANDBOX_DIR": str(directory)}
    return subprocess.check_output(["sh", "-c", script, POOLKEEPER, *arguments], env=env, text=True)


def processes(directory):
    daemon = psutil.Process(Record.find(directory).daemon.pid)
    return [daemon, *daemon.children(recursive=True)]


def test_a_sandbox_is_started_used_and_stopped(directory):
    first = run("up", directory, "--clusters", "2")
    assert first.stdout.startswith("The sandbox is up."), first.stderr
    assert run("up", directory).stdout.startswith("The sandbox is already up.")
    assert "fewer clusters" in run("up", directory, "--clusters", "3").stderr

    assert "# kubeconfig of remote-1: " in run("env", directory).stdout
    assert "local-node" in in_shell(directory, "kubectl get nodes,workerpools")
    remote = directory / "remote-1" / "kubeconfig"
    assert "remote-1-node" in in_shell(directory, 'kubectl --kubeconfig "$1" get nodes', remote)

    started = processes(directory)
    assert run("down", directory).stdout == "The sandbox is down.\n"
    assert not any(map(alive, started))
    assert not directory.exists()
    assert run("down", directory).returncode == 0


async def test_nothing_outlives_an_owner_that_is_killed(directory):
    assert run("up", directory).stderr == ""
    in_shell(
        directory, 'kubectl run family --image=none --command -- python -c "$1"', WITH_CHILDREN
    )
    log = directory / "local/pods/default/family/family.log"
    await eventually(lambda: log.exists() and log.read_text())
    started = processes(directory)
    started[0].kill()
    await eventually(lambda: not any(map(alive, started)))
    assert "no sandbox is up" in run("env", directory).stderr


def test_a_folder_that_is_not_a_sandboxs_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    refusal = run("up", tmp_path)
    assert refusal.returncode == 1
    assert refusal.stderr == f"error: {tmp_path} is not a sandbox's folder, and is not empty\n"
    assert run("down", tmp_path).returncode == 0
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.txt"]


def test_down_spares_a_sandbox_that_a_program_is_using(stack, cluster):
    assert "in use" in run("down", stack.directory).stderr
    assert cluster.kubeconfig.exists()
