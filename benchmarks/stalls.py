"""How long a silent watch or a frozen replica delays a drain, when it comes at the worst moment."""

import argparse
import os
import signal
import time
from collections.abc import Callable
from contextlib import AsyncExitStack

import command
from bench import POOLKEEPER, Bench, WatchedPool, running_bench
from results import check_target, save, show_times

from support.proxy.core import HANG, Call
from support.proxy.kubernetes import KubernetesProxy
from support.waiting import eventually

SILENT, FROZEN_IDLE, FROZEN_WRITING = "silent watch", "frozen, idle", "frozen, busy"
Proxies = dict[str, KubernetesProxy]


async def time_replacement(pool: WatchedPool) -> float:
    """The seconds until a deleted pod's worker is out of service, and another is Active."""
    (uid, pod), started = pool.oldest(), time.monotonic()
    await pool.delete_pod(uid, pod)
    await pool.until_out_of_service(uid)
    return await pool.active.until(lambda: len(pool.active.entries) == pool.size) - started


async def silence_new_watch(bench: Bench, pool: WatchedPool, proxies: Proxies) -> None:
    """A watch that has just been renewed has the longest time left."""
    (proxy,) = proxies.values()
    old = proxy.watches("pods")
    await eventually(lambda: proxy.watches("pods") - old)
    proxy.silence_watches("pods")


async def freeze_while_idle(bench: Bench, pool: WatchedPool, proxies: Proxies) -> None:
    """Freeze the replica that has the pool's workflow in its cache, and that signals it."""
    *_, events = await bench.usage.runs(pool.ref)
    identities = (event.workflow_task_completed_event_attributes.identity for event in events)
    *_, last = filter(None, identities)
    os.kill(int(last.partition("@")[0]), signal.SIGSTOP)


async def freeze_while_writing(bench: Bench, pool: WatchedPool, proxies: Proxies) -> None:
    """Freeze the replica whose activity is about to drain the worker, and lose its write."""
    frozen = list[str]()

    def freeze(name: str) -> Callable[[Call], bool]:
        def at_first_write(call: Call) -> bool:
            if is_first := not frozen:
                frozen.append(name)
                bench.usage.services[name].pause()
            return is_first

        return at_first_write

    for name, proxy in proxies.items():
        proxy.fail("patch delete", "workers", HANG, when=freeze(name))


async def run(fault: str, samples: int) -> list[float]:
    inject, replicas = {
        SILENT: (silence_new_watch, 1),
        FROZEN_IDLE: (freeze_while_idle, 2),
        FROZEN_WRITING: (freeze_while_writing, 2),
    }[fault]
    async with running_bench() as bench, AsyncExitStack() as exit_stack:
        await bench.create_namespace(POOLKEEPER)
        proxies, seconds = Proxies(), []
        for name in (f"replica-{n}" for n in range(replicas)):
            proxy = KubernetesProxy(bench.sandbox.clusters[0])
            proxies[name] = await exit_stack.enter_async_context(proxy)
            kubeconfig = proxy.kubeconfig(bench.sandbox.directory / f"{name}.kubeconfig")
            bench.start_replica(name, KUBECONFIG=str(kubeconfig))
        pool = await bench.ready_pool(POOLKEEPER, "crew", 10)
        for _ in range(samples):
            await bench.usage.until_idle()
            await inject(bench, pool, proxies)
            seconds.append(await time_replacement(pool))
            for name in proxies:
                bench.usage.services[name].resume()
        return seconds


async def measure(samples: int) -> None:
    seconds = {fault: await run(fault, samples) for fault in (SILENT, FROZEN_IDLE, FROZEN_WRITING)}
    show_times("One pod deleted, to its worker replaced", seconds)
    for fault, delays in seconds.items():
        check_target(f"{fault}, longest delay", max(delays), 20, " s")
    save("stalls", seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=command.positive_integer, default=2)
    command.run(measure(parser.parse_args().samples))
