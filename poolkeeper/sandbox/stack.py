"""The whole sandbox: Kubernetes clusters, Temporal, Valkey, and whatever is run beside them."""

import os
import secrets
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from poolkeeper.api.kinds import Json
from poolkeeper.sandbox import folder
from poolkeeper.sandbox.access import Access
from poolkeeper.sandbox.errors import SandboxError
from poolkeeper.sandbox.loopback import HOST, reserve_port
from poolkeeper.sandbox.processes.launcher import Argv, Launcher, python_module
from poolkeeper.sandbox.processes.service import Service
from poolkeeper.sandbox.programs import find_programs, find_rabbitmq
from poolkeeper.sandbox.servers.cluster import Cluster
from poolkeeper.sandbox.servers.rabbitmq import RabbitMQ, RabbitMQPorts, prepare_rabbitmq
from poolkeeper.sandbox.servers.temporal import Ports, temporal_service
from poolkeeper.sandbox.servers.valkey import valkey_service

__all__ = ["Cluster", "RabbitMQ", "Sandbox", "Service"]


class Sandbox:
    """Create one with `Sandbox.start`. The methods block, and any thread may call them."""

    def __init__(
        self,
        directory: Path,
        clusters: int,
        temporal_config: Mapping[str, object],
        cleanup: ExitStack,
    ) -> None:
        self.directory = directory
        self._cleanup = cleanup
        cleanup.enter_context(folder.acquire(directory))
        self.bin = find_programs()
        self._launcher = Launcher()
        cleanup.callback(self._launcher.close)

        ports = Ports(*(reserve_port(cleanup) for _ in range(4)))
        self.temporal_address = f"{HOST}:{ports.grpc}"
        self.temporal_ui = f"http://{HOST}:{ports.ui}"
        self.temporal_metrics = f"http://{HOST}:{ports.metrics}/metrics"
        self.temporal = temporal_service(
            directory, self.bin, ports, temporal_config, self._launcher
        )
        valkey_port = reserve_port(cleanup)
        self.valkey_url = f"redis://{HOST}:{valkey_port}/0"
        self.valkey_password = secrets.token_hex(16)
        self.valkey = valkey_service(
            directory, self.bin, valkey_port, self.valkey_password, self._launcher
        )
        self._rabbitmq: RabbitMQ | None = None
        self._rabbitmq_lock = threading.Lock()
        self.clusters = [self._new_cluster(number) for number in range(clusters)]

    @classmethod
    def start(
        cls,
        directory: Path,
        *,
        clusters: int = 1,
        temporal_config: Mapping[str, object] = {},
        manifests: Sequence[Json] = (),
        valkey: bool = True,
    ) -> Self:
        """Start afresh in `directory`, which is new, empty or an earlier sandbox's.

        `temporal_config` is Temporal's dynamic configuration, and `manifests` are applied to every
        cluster before its controllers start. Returns when everything is ready.
        """
        if clusters < 1:
            raise SandboxError("a sandbox needs at least one cluster")
        with ExitStack() as cleanup:
            try:
                sandbox = cls(directory.resolve(), clusters, temporal_config, cleanup)
            except OSError as error:
                raise SandboxError(f"cannot prepare {directory}: {error}") from None
            sandbox._start_services(manifests, valkey)
            sandbox._cleanup = cleanup.pop_all()
        return sandbox

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def access(self) -> Access:
        return Access(
            kubeconfigs={cluster.name: str(cluster.kubeconfig) for cluster in self.clusters},
            kubectl_cache=str(self.directory / "kubectl-cache"),
            temporal_address=self.temporal_address,
            temporal_ui=self.temporal_ui,
            valkey_url=self.valkey_url if self._with_valkey else "",
            valkey_password=self.valkey_password,
            bin=str(self.bin),
        )

    def env(self) -> dict[str, str]:
        """The variables that point kubectl, temporal, valkey-cli and Poolkeeper at this sandbox."""
        return self.access.env()

    def add_cluster(self, manifests: Sequence[Json] = ()) -> Cluster:
        """Start one more cluster, and return when it is ready."""
        cluster = self._new_cluster(len(self.clusters))
        cluster.start(manifests)
        self._cleanup.callback(cluster.node.stop)
        self.clusters.append(cluster)
        return cluster

    def start_rabbitmq(self) -> RabbitMQ:
        """Install and start RabbitMQ on the first call. Later calls return the same server."""
        with self._rabbitmq_lock:
            if self._rabbitmq is None:
                self._rabbitmq = self._new_rabbitmq()
            return self._rabbitmq

    def spawn(self, name: str, argv: Argv, env: Mapping[str, str] = {}) -> Service:
        """Run a process until the sandbox stops, with `env` over `self.env()` over our own."""
        # The user's own settings and credentials are meant for some other installation.
        excluded = ("TEMPORAL_", "POOLKEEPER_")
        own = {key: value for key, value in os.environ.items() if not key.startswith(excluded)}
        own["TEMPORAL_CONFIG_FILE"] = str(self.directory / "temporal.toml")
        log = self.directory / f"{name}.log"
        service = Service(name, self._launcher, argv, log, {**own, **self.env(), **env})
        service.start()
        self._cleanup.callback(service.stop)
        return service

    def spawn_operator(self, *flags: str) -> Service:
        return self.spawn("operator", python_module("poolkeeper", "run", *flags))

    def stop(self) -> None:
        """Stop what was spawned, latest first, and then kill the rest. The logs stay."""
        self._cleanup.close()

    def _new_cluster(self, number: int) -> Cluster:
        name, port = f"remote-{number}" if number else "local", reserve_port(self._cleanup)
        return Cluster(name, self.directory / name, self.bin, port, self._launcher)

    def _new_rabbitmq(self) -> RabbitMQ:
        bin = find_rabbitmq()
        ports = RabbitMQPorts(*(reserve_port(self._cleanup) for _ in range(3)))
        try:
            rabbitmq = prepare_rabbitmq(self.directory, bin, ports, self._launcher)
        except OSError as error:
            raise SandboxError(f"cannot prepare RabbitMQ: {error}") from None
        try:
            rabbitmq.service.start()
        except BaseException:
            if rabbitmq.service.running:
                rabbitmq.service.kill()  # The next call starts another server in the same folder.
            raise
        return rabbitmq

    def _start_services(self, manifests: Sequence[Json], valkey: bool) -> None:
        self._with_valkey = valkey
        servers = [self.temporal, self.valkey] if valkey else [self.temporal]
        with ThreadPoolExecutor(len(self.clusters) + 2) as threads:
            try:
                starts = [threads.submit(cluster.start, manifests) for cluster in self.clusters]
                starts += [threads.submit(server.start) for server in servers]
                for start in as_completed(starts):
                    start.result()
            except BaseException:
                self._launcher.close()  # The other threads then stop waiting too.
                raise
        for cluster in self.clusters:
            self._cleanup.callback(cluster.node.stop)
