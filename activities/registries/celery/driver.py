"""Celery's driver: remote control of its workers, and the lengths of its queues."""

from collections.abc import Sequence

from poolkeeper.activities.registries.celery.broker import Broker
from poolkeeper.activities.registries.celery.mailbox import Mailbox
from poolkeeper.activities.registries.celery.nodes import Nodes
from poolkeeper.activities.registries.celery.queues import queues_of
from poolkeeper.activities.registries.drivers import Access, Driver
from poolkeeper.activities.registries.seams import Host, ProcessesByHost


class Celery:
    poll_seconds = 0.75
    # A node with the solo pool does not answer during a job, however long that is.
    missed_for = float("inf")

    def __init__(self, access: Access) -> None:
        self._broker = Broker(access)
        self._nodes = Nodes(Mailbox(self._broker))

    async def close(self) -> None:
        await self._broker.end()

    async def list_processes(self, hosts: Sequence[Host]) -> ProcessesByHost:
        return await self._broker.run(lambda: self._nodes.list_processes(hosts))

    async def stop_intake(self, hosts: Sequence[Host]) -> None:
        await self._broker.run(lambda: self._nodes.stop_intake(hosts))


DRIVER = Driver(processes=Celery, queues=queues_of)
