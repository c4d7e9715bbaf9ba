"""Setting the demo up, and what happens when it is over."""

import asyncio
import shlex
import signal
import sysconfig
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api import manifests
from poolkeeper.api.kinds import CONFIG_MAP, POD, WORKER, WORKER_POOL
from poolkeeper.sandbox.demo import one_pool
from poolkeeper.sandbox.demo.driver import NAMESPACE, Stage
from poolkeeper.sandbox.observer import observe
from poolkeeper.sandbox.stack import Sandbox


def run_demo(directory: Path, console: Console, *, stay: bool) -> None:
    """Raises `BrokenPromise` or `SandboxError`."""
    console.print("Starting Kubernetes, Temporal and the operator on this machine…")
    with Sandbox.start(directory, manifests=manifests.crds() + manifests.guard()) as sandbox:
        sandbox.spawn_operator("--installation=demo")
        asyncio.run(perform(sandbox, console, stay=stay))
        if stay:
            _invite(sandbox, console)
            with suppress(KeyboardInterrupt):
                while True:
                    signal.pause()


async def perform(sandbox: Sandbox, console: Console, *, stay: bool, patience: float = 60) -> None:
    async with AsyncExitStack() as held:
        client = await KubeClient.connect(sandbox.clusters[0].kubeconfig, agent="demo")
        await held.enter_async_context(client)
        pools, pods, workers, config_maps = [
            await held.enter_async_context(observe(client, kind, NAMESPACE))
            for kind in (WORKER_POOL, POD, WORKER, CONFIG_MAP)
        ]
        stage = Stage(sandbox, client, console, pools, pods, workers, config_maps, patience)
        await one_pool.play(stage)
        console.print(Text(f"\nEvery promise held, and all {stage.jobs} jobs finished.", "bold"))
        if stay:
            stage.scene("Your turn")
            await one_pool.bring_up(stage)


def _invite(sandbox: Sandbox, console: Console) -> None:
    exports = sandbox.directory / "env.sh"
    # After `make demo`, the environment that has the `poolkeeper` command is not activated.
    scripts = shlex.quote(sysconfig.get_path("scripts"))
    exports.write_text(f'{sandbox.access.exports()}\nexport PATH="$PATH":{scripts}\n')
    lines = [
        f"\nTemporal UI: {sandbox.temporal_ui}",
        "\nIn another terminal:",
        f"  source {shlex.quote(str(exports))}",
        "  kubectl get workerpools,workers",
        f"  kubectl scale workerpool {one_pool.POOL} --replicas=2",
        f"  poolkeeper status {one_pool.POOL} --watch",
        "\nCtrl-C stops everything.",
    ]
    console.print(Text("\n".join(lines)), soft_wrap=True)
