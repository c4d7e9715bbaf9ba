"""Starts the demo's sandbox, runs the steps in order, and leaves the sandbox up to explore."""

import asyncio
import shlex
import signal
import sysconfig
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from importlib.util import find_spec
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

Step = Callable[[Driver], Awaitable[None]]


def _steps(console: Console, *, full: bool) -> list[Step]:
    """The last steps leave a pool for the user to explore."""
    claims: list[Step] = [one_pool.scale_down, one_pool.roll_out]
    if find_spec("celery"):
        from poolkeeper.sandbox.demo import celery_workers as celery

        short: list[Step] = [celery.start_the_workers, celery.scale_down, celery.roll_out]
    else:
        console.print(Text("Install poolkeeper[demo] to see Celery workers beside a Deployment."))
        short = [one_pool.create_the_pool, *([] if full else claims)]
    tour = [one_pool.create_the_pool, one_pool.run_jobs, one_pool.delete_a_pod, *claims]
    tour += [one_pool.delete_the_pool, span_clusters, roll_out_under_temporal]
    return [*(tour if full else []), *short, one_pool.delete_an_object]


def run_demo(directory: Path, console: Console, *, full: bool, stay: bool) -> None:
    """Raises `BrokenPromise` or `SandboxError`."""
    console.print("Starting Kubernetes, Temporal and the operator on this machine…")
    definitions = manifests.crds() + manifests.guard()
    with Sandbox.start(directory, manifests=definitions) as sandbox:
        sandbox.spawn_operator("--installation=demo")
        asyncio.run(run_steps(sandbox, console, full=full))
        if stay:
            _print_next_steps(sandbox, console)
            with suppress(KeyboardInterrupt):
                while True:
                    signal.pause()


async def run_steps(sandbox: Sandbox, console: Console, *, full: bool, timeout: float = 60) -> None:
    async with AsyncExitStack() as cleanup:
        client = await KubeClient.connect(sandbox.clusters[0].kubeconfig, agent="demo")
        await cleanup.enter_async_context(client)
        pools, pods, workers, config_maps = [
            await cleanup.enter_async_context(observe(client, kind, NAMESPACE))
            for kind in (WORKER_POOL, POD, WORKER, CONFIG_MAP)
        ]
        demo = Driver(sandbox, client, console, pools, pods, workers, config_maps, timeout)
        for step in _steps(console, full=full):
            demo.heading(step.__doc__ or "")
            await step(demo)
        summary = f"Every promise held, and all {demo.jobs} jobs in pools finished."
        console.print(Text(f"\n{summary}", "bold"))


def _print_next_steps(sandbox: Sandbox, console: Console) -> None:
    exports = sandbox.directory / "env.sh"
    # After `make demo`, the environment that has the `poolkeeper` command is not activated.
    scripts = shlex.quote(sysconfig.get_path("scripts"))
    exports.write_text(f'{sandbox.access.exports()}\nexport PATH="$PATH":{scripts}\n')
    steps = f"""
Temporal UI: {sandbox.temporal_ui}

In another terminal:
  source {shlex.quote(str(exports))}
  kubectl get workerpools,pods
  kubectl scale workerpool {one_pool.POOL} --replicas=3
  poolkeeper status {one_pool.POOL} --watch

Ctrl-C stops everything."""
    console.print(Text(steps), soft_wrap=True)
