"""Celery's driver against real workers, which take their hostnames from their node names."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from poolkeeper.activities import clock
from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.seams import Host, Process
from support.backends import fails, process_source
from support.queues.journal import Journal
from support.queues.systems import WORKERS, Broker, Celery
from support.waiting import eventually

SECRET = {"password": "canary-password"}
POD = Host("crew-a", processes=1)
DRAINING = replace(POD, drain_started=clock.now())


@pytest.fixture
def broker(valkey):
    broker = Broker(valkey.url, SECRET, valkey)
    broker.redis().flushall()
    return broker


@pytest.fixture
async def source(broker):
    async with process_source({"celery": {"url": broker.url}}, SECRET) as source:
        yield source


@contextmanager
def worker(system, node, log, *options):
    program, *arguments = system.command()
    argv = [Path(sys.executable).with_name(program), *arguments, f"--hostname={node}", *options]
    env = os.environ | system.variables() | {"PYTHONPATH": str(WORKERS)}
    with log.open("w") as output:
        process = subprocess.Popen(
            [*argv, "--without-mingle"], env=env, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


async def shows(source, host, *expected):
    async def check():
        found = (await source.list_processes([host]))[host.name]
        assert sorted(found, key=repr) == sorted(expected, key=repr)
        return True

    await eventually(check)


async def test_a_pods_nodes_are_drained_and_no_other_node_gets_a_command(broker, source, tmp_path):
    ours, theirs, journal = Celery(broker, "threads"), Celery(broker, "threads"), Journal(tmp_path)
    other_log = tmp_path / "other.log"
    with ExitStack() as running:
        running.enter_context(worker(ours, "one@crew-a", tmp_path / "one.log"))
        running.enter_context(
            worker(Celery(broker, "threads"), "two@x@crew-a", tmp_path / "two.log")
        )
        running.enter_context(worker(theirs, "crew-a@crew-ab", other_log, "--loglevel=debug"))
        await eventually(lambda: "ready" in other_log.read_text())
        await shows(source, replace(POD, processes=0), Process(False), Process(False))

        host = replace(DRAINING, processes=2)
        far, near = journal.new_job(), journal.new_job()
        ours.send(far, countdown=3600)
        for _ in range(3):  # The third is prefetched.
            ours.send(journal.new_job())
        await eventually(lambda: len(journal.running()) == 2)
        ours.send(near, countdown=10)
        await eventually(lambda: broker.redis().hlen("unacked") == 3)
        await shows(source, host, Process(True, needs_stop=True), Process(False, needs_stop=True))

        await source.stop_intake([host])
        await shows(source, host, Process(True), Process(False, drained=True))
        ours.send(late := journal.new_job())
        journal.finish(*journal.sent)
        await shows(source, host, *[Process(False, drained=True)] * 2)
        assert journal.unfinished() == {far[1], late[1]}

        assert "pidbox received method" not in other_log.read_text()
        await source.list_processes([Host("crew-ab", processes=1)])
        await eventually(lambda: "pidbox received method" in other_log.read_text())


async def test_a_node_that_its_job_blocks_is_left_out(broker, source, tmp_path):
    system, journal = Celery(broker, "solo"), Journal(tmp_path)
    with worker(system, "celery@crew-a", tmp_path / "log"):
        await shows(source, POD, Process(False))
        system.send(journal.new_job())
        await eventually(journal.running)
        assert await source.list_processes([DRAINING]) == {POD.name: []}


async def test_replies_arrive_again_after_the_broker_has_lost_its_keys(broker, source, tmp_path):
    with worker(Celery(broker, "threads"), "celery@crew-a", tmp_path / "log"):
        await shows(source, POD, Process(False))
        broker.redis().flushall()
        await shows(source, POD, Process(False))


async def test_asking_moves_no_job_and_leaves_no_key(broker):
    """By default, a kombu consumer requeues every job that was fetched over an hour ago."""
    server = broker.redis()
    message = {"body": "", "headers": {}, "properties": {"delivery_info": {}, "delivery_tag": "t"}}
    server.hset("unacked", "t", json.dumps([message, "", "celery"]))
    server.zadd("unacked_index", {"t": time.time() - 7200})
    async with process_source({"celery": {"url": broker.url}}, SECRET) as source:
        await source.list_processes([POD])
    assert sorted(server.keys()) == [b"unacked", b"unacked_index"]


async def test_a_key_prefix_and_a_separator_are_followed(broker, tmp_path):
    options = {"global_keyprefix": "a:", "sep": ":"}
    (tmp_path / "prefixed.py").write_text(f"broker_transport_options = {options}")
    system, spec = (
        Celery(broker, "threads"),
        {"url": broker.url, "keyPrefix": "a:", "separator": ":"},
    )
    command = system.command()
    system.command = lambda: [
        command[0],
        f"--workdir={tmp_path}",
        "--config=prefixed",
        *command[1:],
    ]
    with worker(system, "celery@crew-a", tmp_path / "log"):
        async with process_source({"celery": spec}, SECRET) as source:
            await shows(source, POD, Process(False))
            assert all(key.startswith(b"a:") for key in broker.redis().keys("*"))


@pytest.mark.parametrize("system", ["celery", "sidekiq", "rq"])
async def test_a_wrong_password_and_a_stopped_broker_are_named(run_valkey, system):
    with run_valkey() as valkey:
        spec = {system: {"url": valkey.url}}
        async with process_source(spec, {"password": "canary-wrong"}) as source:
            await fails(source.list_processes([POD]), "CredentialsRefused")
        async with process_source(spec, SECRET) as source:
            assert await source.list_processes([POD]) == {POD.name: []}
            valkey.kill()
            await fails(source.list_processes([POD]), "RegistryUnreachable", valkey.url)
            valkey.start()
            assert await source.list_processes([POD]) == {POD.name: []}


async def test_a_missing_library_is_named(monkeypatch):
    for name in [name for name in sys.modules if ".registries.celery." in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "kombu", None)
    with pytest.raises(ExternalError, match=r"library kombu; install poolkeeper\[celery\]"):
        async with process_source({"celery": {"url": "redis://valkey"}}, {}):
            pass
