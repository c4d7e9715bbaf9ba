"""Temporal's driver: a router for each pool, on connections that the pools share, the
workers' heartbeats and the task queues' backlogs."""

from collections import defaultdict
from collections.abc import Mapping
from weakref import WeakValueDictionary

from temporalio.api.workflowservice.v1 import ListWorkerDeploymentsRequest

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.drivers import Access, Driver
from poolkeeper.activities.registries.temporal.budget import ReadBudget
from poolkeeper.activities.registries.temporal.connection import TemporalConnection
from poolkeeper.activities.registries.temporal.heartbeats import Heartbeats
from poolkeeper.activities.registries.temporal.queues import TaskQueues
from poolkeeper.activities.registries.temporal.router import TemporalRouter
from poolkeeper.api.connection import Connection
from poolkeeper.api.names import PoolRef
from poolkeeper.api.systems.temporal import TemporalRegistry

_connections: WeakValueDictionary[object, TemporalConnection] = WeakValueDictionary()
_budgets: dict[tuple[str, str], ReadBudget] = defaultdict(ReadBudget)
# Backlogs get at most half of the reads, so that rollouts never wait for them.
_demand_budgets: dict[tuple[str, str], ReadBudget] = defaultdict(lambda: ReadBudget(10))


def _router(ref: PoolRef, wanted: Connection, secret: Mapping[str, bytes]) -> TemporalRouter:
    shared = wanted.model_copy(update={"deployment_name": ""})
    # With the Kubernetes namespace in the key, no tenant can get another tenant's client.
    key = ref.namespace, repr(shared), frozenset(secret.items())
    if (connection := _connections.get(key)) is None:
        budget = _budgets[shared.address, shared.namespace]
        connection = _connections[key] = TemporalConnection(shared, secret, budget)
    return TemporalRouter(connection, wanted.deployment_name, ref.manager_identity)


def _connect(access: Access) -> TemporalConnection:
    settings = access.spec.settings
    assert isinstance(settings, TemporalRegistry)
    try:
        wanted = settings.connection("", access.secret.keys())
    except ValueError as needed:
        raise ExternalError("SecretInvalid", f"its Secret must have {needed}") from None
    return TemporalConnection(wanted, access.secret, _budgets[wanted.address, wanted.namespace])


async def _check(access: Access) -> None:
    connection = _connect(access)
    service = await connection.service()
    request = ListWorkerDeploymentsRequest(namespace=connection.in_use.namespace, page_size=1)
    await connection.call(service.list_worker_deployments(request))


def _queues(access: Access) -> TaskQueues:
    server = _connect(access)
    return TaskQueues(server, _demand_budgets[server.in_use.address, server.in_use.namespace])


DRIVER = Driver(
    processes=lambda access: Heartbeats(_connect(access)),
    queues=_queues,
    router=_router,
    check=_check,
)
