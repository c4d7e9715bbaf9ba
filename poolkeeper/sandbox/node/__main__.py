"""The node's process: `python -m poolkeeper.sandbox.node CLUSTER KUBECONFIG CA_FILE`."""

import asyncio
import logging
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.sandbox.node.node import Node
from poolkeeper.sandbox.node.runtime import Runtime
from poolkeeper.sandbox.processes.launcher import Launcher
from poolkeeper.sandbox.servers.kubeconfig import Endpoint


async def serve(cluster: str, kubeconfig: Path, ca_file: Path, launcher: Launcher) -> None:
    async with await KubeClient.connect(kubeconfig, "sandbox-node") as client:
        endpoint = Endpoint(cluster, client.server, ca_file)
        runtime = Runtime(client, launcher, endpoint, Path.cwd())
        running = asyncio.create_task(Node(cluster, client, runtime).run())
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, running.cancel)
        with suppress(asyncio.CancelledError):
            await running


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    with closing(Launcher()) as launcher:
        asyncio.run(serve(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), launcher))
