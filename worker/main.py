"""The operator process: `poolkeeper run`."""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from importlib.metadata import version
from urllib.parse import quote

from temporalio.client import Client
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.credentials import pod_namespace
from poolkeeper.activities.clusters.discovery import discover
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.definitions import activities
from poolkeeper.api.names import task_queue
from poolkeeper.worker import startup
from poolkeeper.worker.health import serve_health
from poolkeeper.worker.settings import Settings, StartupError
from poolkeeper.worker.signals.dispatcher import Dispatcher
from poolkeeper.worker.signals.search_attributes import (
    find_search_attributes,
    follow_search_attributes,
)
from poolkeeper.worker.signals.stuck_runs import StuckRuns
from poolkeeper.worker.signals.trigger import Dependencies
from poolkeeper.worker.telemetry.setup import Telemetry
from poolkeeper.worker.tuning import tune_the_process
from poolkeeper.worker.watches.cluster_connections import keep_connections
from poolkeeper.worker.watches.registry_poller import RegistryPoller
from poolkeeper.worker.watches.routing_poller import RoutingPoller
from poolkeeper.worker.watches.watchers import Watchers
from poolkeeper.worker.webhooks import serve_webhooks
from poolkeeper.workflows.deletion import RemoteDeletionWorkflow
from poolkeeper.workflows.pool import WorkerPoolWorkflow

log = logging.getLogger(__name__)

_RESTART_SECONDS = 5


async def run(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT. Raises `StartupError` if it cannot begin."""
    tune_the_process()
    operating = asyncio.create_task(_operate(settings))

    def stop() -> None:
        if not operating.cancelling():
            log.info("Stopping")
            operating.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    with suppress(asyncio.CancelledError):
        await operating


async def _operate(settings: Settings) -> None:
    async with AsyncExitStack() as stack:
        try:
            client = await stack.enter_async_context(await KubeClient.connect())
            await startup.require_crds(client)
            temporal = await startup.connect_temporal()
            installation = await startup.installation_name(client, settings)
            with_remotes = await startup.may_use_other_clusters(client)
            catalog = await discover(client, settings.allowed_kinds)
        except KubeError as error:
            raise StartupError(f"cannot use the Kubernetes cluster: {error}") from None
        world = Cache(client, installation, settings.namespaces, catalog)
        world.remotes.enabled = with_remotes
        if ui := settings.temporal_ui_url:
            world.workflows_url = f"{ui}/namespaces/{quote(temporal.namespace, safe='')}/workflows"
        telemetry = await stack.enter_async_context(Telemetry(world))
        if settings.http_address:
            serving = serve_health(settings.http_address, world.unsynced_kinds, telemetry.scrape)
            await stack.enter_async_context(serving)
        if settings.webhook_address:
            find = world.registry_caches.webhook_target
            await stack.enter_async_context(serve_webhooks(settings.webhook_address, find))
            world.receives_webhooks = True
        await startup.warn_without_guard(client)
        await find_search_attributes(temporal, world)

        scope = ", ".join(settings.namespaces) or "all namespaces"
        log.info("Installation %s keeps the pools in %s", installation, scope)
        watchers = Watchers(world, settings.allowed_kinds)
        pollers, roll_call = RoutingPoller(world), RegistryPoller(world)
        desk = Dependencies(
            world, temporal, watchers, pollers, roll_call, StuckRuns(temporal, world)
        )
        async with asyncio.TaskGroup() as group:
            group.create_task(pollers.run())
            group.create_task(roll_call.run())
            home = settings.operator_namespace or pod_namespace()
            group.create_task(keep_connections(world, settings, home))
            group.create_task(follow_search_attributes(temporal, world))
            group.create_task(Dispatcher(desk, settings.resync).run())
            group.create_task(watchers.run())
            group.create_task(_work(temporal, world))


async def _work(temporal: Client, world: Cache) -> None:
    """Run the Temporal worker. It rides out an outage, but not, say, a missing namespace."""
    while True:
        worker = Worker(
            temporal,
            task_queue=task_queue(world.installation),
            workflows=[WorkerPoolWorkflow, RemoteDeletionWorkflow],
            activities=activities(world),
            # By default the SDK hashes every loaded module, which blocks the loop for a second.
            build_id=f"poolkeeper-{version('poolkeeper')}",
            workflow_runner=SandboxedWorkflowRunner(
                # The workflow's modules hold no state, so each run need not import them anew.
                restrictions=SandboxRestrictions.default.with_passthrough_modules("poolkeeper")
            ),
            # How long a dead replica's workflows wait before another replica takes them.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            graceful_shutdown_timeout=timedelta(seconds=5),
        )
        try:
            await worker.run()
        except Exception as error:
            log.error("The Temporal worker stopped, and will restart: %s", error.__cause__ or error)
            await asyncio.sleep(_RESTART_SECONDS)
