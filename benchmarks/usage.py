"""What the contenders cost, read from outside: CPU, memory, writes, history and actions."""

import asyncio
import os
import signal
import ssl
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families
from results import FOLDER
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client

from poolkeeper.api.names import PoolRef
from poolkeeper.sandbox.stack import Sandbox, Service

_READS = ("GET", "LIST", "WATCH")
# The control plane renews its own lease and tokens.
_HOUSEKEEPING = ("leases", "serviceaccounts")
_IDLE_SHARE, _IDLE_WINDOW = 0.25, 0.2
_ACTIONS = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED: "signals",
    EventType.EVENT_TYPE_TIMER_STARTED: "timers",
    EventType.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES: "upserts",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW: "new runs",
}


class Usage:
    def __init__(self, sandbox: Sandbox, temporal: Client) -> None:
        self._cluster = cluster = sandbox.clusters[0]
        self._temporal = temporal
        self.services: dict[str, Service] = {
            "temporal": sandbox.temporal,
            "api server": cluster.api_server,
            "etcd": cluster.etcd,
            "controllers": cluster.controller_manager,
            "scheduler": cluster.scheduler,
            "node": cluster.node,
        }

    def cpu_seconds(self) -> Counter[str]:
        times = {name: psutil.Process(s.pid).cpu_times() for name, s in self.services.items()}
        return Counter({name: spent.user + spent.system for name, spent in times.items()})

    def megabytes(self, name: str) -> float:
        return psutil.Process(self.services[name].pid).memory_info().rss / 1e6

    async def until_idle(self) -> None:
        """Wait, so that a sample does not overlap the tail of the one before it."""
        while True:
            before = self.cpu_seconds().total()
            await asyncio.sleep(_IDLE_WINDOW)
            if self.cpu_seconds().total() - before <= _IDLE_SHARE * _IDLE_WINDOW:
                return

    async def writes(self) -> Counter[str]:
        """All clients' writes so far, rejected ones included, as the API server counts them."""
        trusted = ssl.create_default_context(cafile=self._cluster.ca_file)
        headers = {"Authorization": f"Bearer {self._cluster.token}"}
        url = f"{self._cluster.server}/metrics"
        async with aiohttp.ClientSession(headers=headers) as session:
            lines = (await (await session.get(url, ssl=trusted)).text()).splitlines()
        requests = "\n".join(line for line in lines if line.startswith("apiserver_request_total"))
        counts = Counter[str]()
        for family in text_string_to_metric_families(requests):
            for _, labels, value, *_ in family.samples:
                if labels["verb"] not in _READS and labels["resource"] not in _HOUSEKEEPING:
                    counts[labels["resource"]] += int(value)
        return counts

    async def positions(self, pools: Iterable[PoolRef]) -> dict[str, int]:
        """The length of each pool's latest run, by run ID."""
        handles = (self._temporal.get_workflow_handle(ref.workflow_id) for ref in pools)
        runs = [await handle.describe() for handle in handles]
        return {run.run_id: run.history_length for run in runs}

    async def runs(self, pool: PoolRef) -> list[list[HistoryEvent]]:
        """The histories of a pool's workflow, oldest first."""
        found, run_id = [], None
        while run_id != "":
            handle = self._temporal.get_workflow_handle(pool.workflow_id, run_id=run_id)
            events = list((await handle.fetch_history()).events)
            found.insert(0, events)
            started = events[0].workflow_execution_started_event_attributes
            run_id = started.continued_execution_run_id
        return found

    async def actions(self, pool: PoolRef) -> Counter[str]:
        return sum(map(billed, await self.runs(pool)), Counter())

    @contextmanager
    def profile(self, contender: str, title: str) -> Iterator[None]:
        """With PROFILE=1, sample a contender's stacks into a file for speedscope or flamegraph."""
        if not os.environ.get("PROFILE"):
            yield
            return
        FOLDER.mkdir(exist_ok=True)
        options = "--format=raw", "--nonblocking", "--gil", "--function", "--rate=200"
        output, pid = FOLDER / f"{title}-{contender}.stacks", self.services[contender].pid
        command = Path(sys.executable).with_name("py-spy"), "record", *options
        with subprocess.Popen([*command, f"--output={output}", f"--pid={pid}"]) as spy:
            try:
                yield
            finally:
                spy.send_signal(signal.SIGINT)


def billed(events: Sequence[HistoryEvent]) -> Counter[str]:
    """Count actions by Temporal Cloud's rules. A start and its signal count as one.
    Heartbeats, which only an activity of over two seconds sends, are not in a history."""
    actions, observed_in = Counter[str](), set()
    started, second = events[0].workflow_execution_started_event_attributes, events[1]
    if not (started.continued_execution_run_id or second.event_type in _ACTIONS):
        actions["starts"] += 1
    for event in events:
        upserted = event.upsert_workflow_search_attributes_event_attributes.search_attributes
        if "TemporalChangeVersion" in upserted.indexed_fields:
            continue  # The SDK records a patch this way, and Temporal Cloud does not bill it.
        if event.event_type in _ACTIONS:
            actions[_ACTIONS[event.event_type]] += 1
        elif event.HasField("activity_task_started_event_attributes"):
            actions["activities"] += event.activity_task_started_event_attributes.attempt
        elif (
            marker := event.marker_recorded_event_attributes
        ).marker_name == "core_local_activity":
            observed_in.add(marker.workflow_task_completed_event_id)
    return actions + Counter({"observations": len(observed_in)})
