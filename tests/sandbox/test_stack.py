import asyncio
import json
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from temporalio.client import Client
from temporalio.service import RPCError

from poolkeeper.api.kinds import CONFIG_MAP, NODE
from poolkeeper.sandbox import loopback
from poolkeeper.sandbox.errors import SandboxError
from poolkeeper.sandbox.stack import Sandbox

from .helpers import WIDGET, commandless, eventually, ready

pytestmark = pytest.mark.extended


def test_everything_listens_on_loopback_alone(stack, cluster):
    services = [
        stack.temporal,
        stack.valkey,
        cluster.etcd,
        cluster.api_server,
        cluster.controller_manager,
        cluster.scheduler,
        cluster.node,
    ]
    sockets = [s for service in services for s in psutil.Process(service.pid).net_connections()]
    assert {s.laddr.ip for s in sockets} | {s.raddr.ip for s in sockets if s.raddr} == {"127.0.0.1"}


def test_the_folder_is_private(stack):
    assert stat.S_IMODE(stack.directory.stat().st_mode) == 0o700


def test_a_folder_serves_one_sandbox_at_a_time(stack, cluster):
    with pytest.raises(SandboxError, match="in use"):
        Sandbox.start(stack.directory)
    assert cluster.kubeconfig.exists()


def test_a_reserved_port_is_not_given_out_again(monkeypatch):
    with ExitStack() as held:
        monkeypatch.setattr(loopback, "_PORTS", [loopback.reserve_port(held)] * 100)
        with pytest.raises(SandboxError, match="no free port"):
            loopback.reserve_port(held)


def test_kubectl_and_temporal_work_and_leave_home_alone(stack, tmp_path):
    env = {**stack.env(), "HOME": str(tmp_path)}
    subprocess.run(["kubectl", "get", "nodes"], env=env, check=True)
    subprocess.run(["temporal", "workflow", "list"], env=env, check=True)
    assert not any(tmp_path.iterdir())


def test_valkey_requires_its_password_and_keeps_its_data_when_killed(stack):
    def valkey(*command, env=None):
        argv = [stack.bin / "valkey-cli", "-u", stack.valkey_url, *command]
        return subprocess.check_output(argv, env=stack.env() if env is None else env, text=True)

    assert "NOAUTH" in valkey("SET", "kept", "no", env={})
    assert valkey("SET", "kept", "yes") == "OK\n"
    stack.valkey.kill()
    stack.valkey.start()
    assert valkey("GET", "kept") == "yes\n"


def test_loopback_is_exempted_from_a_proxy(stack, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "example.test")
    assert {"example.test", "127.0.0.1"} <= set(stack.env()["NO_PROXY"].split(","))


async def test_the_garbage_collector_knows_the_given_crds_from_the_start(kube, namespace):
    widget = await kube.create(WIDGET, namespace, {"metadata": {"name": "owner"}})
    uid = widget["metadata"]["uid"]
    owner = {"apiVersion": WIDGET.api_version, "kind": WIDGET.name, "name": "owner", "uid": uid}
    await kube.create(
        CONFIG_MAP, namespace, {"metadata": {"name": "c", "ownerReferences": [owner]}}
    )
    await kube.delete(WIDGET, namespace, "owner", uid=uid)

    async def collected():
        return await kube.get(CONFIG_MAP, namespace, "c") is None

    await eventually(collected, seconds=5)


async def test_a_restart_of_the_control_plane_disturbs_no_pod(cluster, kube, pods):
    await pods.create(commandless())
    before = await pods.until(ready)
    # After an outage, these two would back off from the API server for up to a minute.
    cluster.controller_manager.stop()
    cluster.scheduler.stop()
    # In a thread, so that the client hears its connections close. Once a minute the server counts
    # its objects, which times out on this etcd, and a shutdown waits for counts under way.
    assert await asyncio.to_thread(cluster.api_server.stop, grace_seconds=120) == 0
    await asyncio.to_thread(cluster.api_server.start)
    cluster.controller_manager.start()
    cluster.scheduler.start()
    await pods.node_caught_up()
    [node] = await kube.items(NODE, None)
    assert ready(node)
    assert "taints" not in node["spec"]
    assert await pods.get() == before


async def test_temporal_keeps_its_history_when_killed(stack):
    client = await Client.connect(stack.temporal_address)
    workflow = await client.start_workflow("Kept", id="kept", task_queue="none")
    stack.temporal.kill()
    assert not stack.temporal.running
    stack.temporal.start()
    assert (await workflow.describe()).workflow_type == "Kept"


async def test_temporal_takes_dynamic_configuration(stack):
    client = await Client.connect(stack.temporal_address)
    with pytest.raises(RPCError, match="exceeds limit"):
        await client.start_workflow("Long", id="x" * 301, task_queue="none")


async def test_a_spawned_process_outlives_the_thread_that_started_it(stack):
    script = "import json, os, time; print(json.dumps(dict(os.environ))); time.sleep(600)"
    with ThreadPoolExecutor() as thread:
        spawn = thread.submit(stack.spawn, "extra", [sys.executable, "-uc", script], {"A": "a"})
    service = spawn.result()
    await eventually(lambda: service.log.read_text().endswith("\n"))
    assert json.loads(service.log.read_text()).items() >= {**stack.env(), "A": "a"}.items()
    assert service.stop() == -signal.SIGTERM


async def test_a_service_can_be_paused_and_stopped_while_paused(stack):
    service = stack.spawn("paused", ["sleep", "600"])
    process = psutil.Process(service.pid)
    service.pause()
    await eventually(lambda: process.status() == psutil.STATUS_STOPPED)
    assert service.stop() == -signal.SIGTERM


async def test_a_service_that_ignores_sigterm_is_killed(stack):
    service = stack.spawn("stubborn", ["sh", "-c", "trap '' TERM; echo up; sleep 600"])
    await eventually(service.log.read_text)
    assert service.stop(grace_seconds=0.1) == -signal.SIGKILL


def test_a_program_that_fails_is_named_with_its_log_and_nothing_is_left(
    stack, tmp_path, monkeypatch
):
    programs = tmp_path / "bin"
    programs.mkdir()
    for program in stack.bin.iterdir():
        if program.name != "etcd":
            (programs / program.name).symlink_to(program)
    (programs / "etcd").write_text("#!/bin/sh\necho out of order; exit 3\n")
    (programs / "etcd").chmod(0o700)
    monkeypatch.setenv("POOLKEEPER_SANDBOX_BIN", os.fspath(programs))
    before = set(psutil.Process().children())
    with pytest.raises(SandboxError, match=r"etcd exited with code 3: out of order .*etcd\.log"):
        Sandbox.start(tmp_path / "sandbox")
    assert set(psutil.Process().children()) <= before
