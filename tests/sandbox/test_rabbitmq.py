from ipaddress import ip_address

import psutil
import pytest
from amqp.exceptions import AccessRefused
from kombu import Connection, Queue

from poolkeeper.sandbox.processes.reaper import LINEAGE

from .helpers import alive

pytestmark = pytest.mark.extended


@pytest.fixture
def rabbitmq(stack):
    return stack.start_rabbitmq()


def connect(rabbitmq, **overrides):
    credentials = {"userid": rabbitmq.username, "password": rabbitmq.password, **overrides}
    return Connection(rabbitmq.url, transport_options={"confirm_publish": True}, **credentials)


def processes_of(service):
    """Found by lineage, because epmd detaches from its parent."""
    lineage = psutil.Process(service.pid).environ()[LINEAGE]
    everyone = psutil.process_iter(["environ"])
    return [p for p in everyone if (p.info["environ"] or {}).get(LINEAGE) == lineage]


def test_a_sandbox_has_one_server(stack, rabbitmq):
    assert stack.start_rabbitmq() is rabbitmq


def test_every_listener_is_on_loopback(rabbitmq):
    listeners = [
        (process.name(), connection.laddr)
        for process in processes_of(rabbitmq.service)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert {name for name, _ in listeners} == {"beam.smp", "epmd"}
    assert len({address.port for _, address in listeners}) == 3
    assert all(ip_address(address.ip).is_loopback for _, address in listeners), listeners


def test_the_password_is_required_and_on_no_command_line(rabbitmq):
    with pytest.raises(AccessRefused), connect(rabbitmq, userid="guest", password="guest") as guest:
        guest.connect()
    commands = [process.cmdline() for process in processes_of(rabbitmq.service)]
    assert rabbitmq.password not in f"{commands} {rabbitmq.url} {rabbitmq}"


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_persistent_message_survives_a_restart(rabbitmq, ending):
    queue = Queue(f"after-{ending}", durable=True)
    with connect(rabbitmq) as connection:
        connection.Producer().publish(
            "job", routing_key=queue.name, declare=[queue], delivery_mode="persistent"
        )
    processes = processes_of(rabbitmq.service)
    getattr(rabbitmq.service, ending)()
    assert not any(map(alive, processes))
    rabbitmq.service.start()
    with connect(rabbitmq) as connection:
        assert queue(connection.channel()).get(no_ack=True).payload == "job"
