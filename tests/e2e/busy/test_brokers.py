import asyncio
import json
import os
import signal

import pytest

from poolkeeper.activities.registries.seams import Host
from poolkeeper.api import keys
from poolkeeper.api.kinds import EVENT, POD, SECRET
from support.backends import fails, process_source
from support.pools import process_of
from support.queues import systems
from support.queues.journal import Journal
from support.queues.pools import BROKER, pool_of, workers_shown
from support.queues.systems import Broker
from support.waiting import eventually


async def test_a_drain_names_each_cause_and_stops_a_restarted_worker_again(harness):
    system, journal = (
        systems.Celery(Broker.valkey(harness.stack), "threads"),
        Journal(harness.folder),
    )
    pool = await pool_of(harness, system)
    system.send(first := journal.new_job())
    await eventually(journal.running)
    await pool.edit(replicas=0)
    await workers_shown(pool, "Busy")
    (pod,) = await pool.pods()

    os.kill(process_of(pod), signal.SIGSTOP)
    (row,) = await workers_shown(pool, "Unknown")
    assert row["reason"] == "NoAnswer"

    secret = await harness.get(SECRET, BROKER)
    await harness.patch(SECRET, secret, {"stringData": {"password": "canary-wrong"}})
    await pool.condition("Degraded", reason="CredentialsRefused")

    # The operator would remove the pod between its two processes, as it then runs nothing.
    await harness.operator.stop()
    os.kill(process_of(pod), signal.SIGKILL)
    system.send(second := journal.new_job())
    await eventually(lambda: second[1] in journal.running())
    await harness.patch(SECRET, secret, {"stringData": system.broker.secret})
    await harness.operator.start()
    await eventually(
        lambda: "Draining: " in harness.operator.log.rpartition("manages the pools")[2]
    )
    system.send(third := journal.new_job())
    journal.finish(second[1])
    await pool.count(POD, 0)
    assert journal.unfinished() == {first[1], third[1]} and third[1] not in journal.running()

    events = await harness.kube.items(EVENT, harness.namespace)
    history = (await pool.workflow.fetch_history()).events
    seen = json.dumps([await pool.status(), events, harness.operator.log]) + str(history)
    assert "canary" not in seen and system.broker.secret["password"] not in seen


@pytest.mark.extended
async def test_workers_without_remote_control_degrade_their_pool(harness):
    (harness.folder / "silent.py").write_text("worker_enable_remote_control = False")
    system = systems.Celery(Broker.valkey(harness.stack), "threads")
    template = system.template()
    template["spec"]["containers"][0]["command"][1:1] = (
        f"--workdir={harness.folder}",
        "--config=silent",
    )
    pool = await pool_of(harness, system, template=template)
    system.send((journal := Journal(harness.folder)).new_job(0.1))
    await journal.all_finished()

    await eventually(lambda: "remote_control" in harness.operator.log, 90)
    await pool.condition("Degraded", reason="BusyUnknown", saying=["worker_enable_remote_control"])
    (row,) = await workers_shown(pool, "Unknown")
    assert row["reason"] == "NotListed"


@pytest.mark.extended
async def test_rabbitmq_names_a_wrong_password_and_a_wrong_virtual_host(stack):
    broker, hosts = await asyncio.to_thread(Broker.rabbitmq, stack), [Host("crew-a")]
    for url, password, saying in (
        (broker.url, "canary-wrong", "another password"),
        (f"{broker.url[:-1]}other", broker.secret["password"], "no such virtual host"),
    ):
        secret = broker.secret | {"password": password}
        async with process_source({"celery": {"url": url}}, secret) as source:
            await fails(source.list_processes(hosts), "CredentialsRefused", saying)


@pytest.mark.extended
async def test_an_rq_job_outlasts_an_eviction_until_the_drain_times_out(harness):
    system, journal = systems.Rq(Broker.valkey(harness.stack)), Journal(harness.folder)
    pool = await pool_of(harness, system)
    for _ in range(2):
        system.send(journal.new_job())
    await eventually(lambda: len(journal.running()) == 2)
    (pod,) = await pool.pods()
    await harness.delete(POD, pod)
    await pool.ready()
    await eventually(lambda: len(harness.pod_history.current) == 2)

    journal.finish(journal.sent[0])
    await eventually(lambda: len(journal.unfinished()) == 1)
    assert await harness.get(POD, pod["metadata"]["name"])
    await pool.edit(drain={"timeout": "1s"})
    await pool.count(POD, 1)
    await eventually(lambda: "Still busy at drain.timeout" in harness.operator.log)


@pytest.mark.extended
async def test_a_new_operator_waits_for_a_node_that_is_silent_beside_another(harness):
    broker, journal = Broker.valkey(harness.stack), Journal(harness.folder)
    systems_by_name = {name: systems.Celery(broker, name) for name in ("threads", "solo")}
    containers = []
    for name, system in systems_by_name.items():
        (container,) = (template := system.template())["spec"]["containers"]
        container["command"].append(f"--hostname={name}@%h")
        containers.append(container | {"name": name})
    template["spec"]["containers"] = containers
    pool = await pool_of(harness, system, template=template, drain={"protectBusy": True})

    async def is_counted():
        return [
            p for p in await pool.pods() if keys.PROCESSES in p["metadata"].get("annotations", {})
        ]

    await eventually(is_counted, 60)
    await harness.operator.stop()
    system.send(journal.new_job())
    await eventually(journal.running)
    await pool.edit(replicas=0)
    await harness.operator.start()
    (row,) = await workers_shown(pool, "Unknown")
    assert row["reason"] == "NoAnswer"
    journal.finish(*journal.sent)
    await pool.count(POD, 0)
    journal.assert_each_ran_once()
