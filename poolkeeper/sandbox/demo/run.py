"""Starts the demo's sandbox, runs the steps in order, and leaves the sandbox up to explore."""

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
from poolkeeper.sandbox.demo.driver import NAMESPACE, Driver
from poolkeeper.sandbox.demo.temporal_rollout import roll_out_under_temporal
from poolkeeper.sandbox.demo.two_clusters import span_clusters
from poolkeeper.sandbox.observer import observe
from poolkeeper.sandbox.stack import Sandbox

_SHORT = [one_pool.scale_down, one_pool.roll_out, one_pool.delete_an_object]
_FULL = [one_pool.run_jobs, one_pool.delete_a_pod, *_SHORT, one_pool.delete_the_pool]
_FULL += [span_clusters, roll_out_under_temporal]


def run_demo(directory: Path, console: Console, *, full: bool, stay: bool) -> None:
    """Raises `BrokenPromise` or `SandboxError`."""
    console.print("Starting Kubernetes, Temporal and the operator on this machine…")
    definitions = manifests.crds() + manifests.guard()
    with Sandbox.start(directory, manifests=definitions, valkey=False) as sandbox:
        sandbox.spawn_operator("--installation=demo")
        asyncio.run(run_steps(sandbox, console, full=full, stay=stay))
        if stay:
            _print_next_steps(sandbox, console)
            with suppress(KeyboardInterrupt):
                while True:
                    signal.pause()


async def run_steps(
    sandbox: Sandbox, console: Console, *, full: bool, stay: bool, timeout: float = 60
) -> None:
    async with AsyncExitStack() as cleanup:
        client = await KubeClient.connect(sandbox.clusters[0].kubeconfig, agent="demo")
        await cleanup.enter_async_context(client)
        pools, pods, workers, config_maps = [
            await cleanup.enter_async_context(observe(client, kind, NAMESPACE))
            for kind in (WORKER_POOL, POD, WORKER, CONFIG_MAP)
        ]
        demo = Driver(sandbox, client, console, pools, pods, workers, config_maps, timeout)
        for step in [one_pool.create_the_pool, *(_FULL if full else _SHORT)]:
            demo.heading(step.__doc__ or "")
            await step(demo)
        console.print(Text(f"\nEvery promise held, and all {demo.jobs} jobs finished.", "bold"))
        if stay and full:
            demo.heading("A new pool for you to explore")
            await one_pool.create_the_pool(demo)


def _print_next_steps(sandbox: Sandbox, console: Console) -> None:
    exports = sandbox.directory / "env.sh"
    # After `make demo`, the environment that has the `poolkeeper` command is not activated.
    scripts = shlex.quote(sysconfig.get_path("scripts"))
    exports.write_text(f'{sandbox.access.exports()}\nexport PATH="$PATH":{scripts}\n')
    steps = f"""
Temporal UI: {sandbox.temporal_ui}

In another terminal:
  source {shlex.quote(str(exports))}
  kubectl get workerpools,workers
  kubectl scale workerpool {one_pool.POOL} --replicas=3
  poolkeeper status {one_pool.POOL} --watch

Ctrl-C stops everything."""
    console.print(Text(steps), soft_wrap=True)
