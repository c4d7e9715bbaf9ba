"""Annotates pods for a drain, and shows their progress until they are deleted."""

import re
from contextlib import aclosing

import typer

from poolkeeper.activities.cache.readers import label, read_node, read_pod
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.credentials import context_namespace
from poolkeeper.activities.clusters.errors import ignoring
from poolkeeper.api import keys
from poolkeeper.api.kinds import NODE, POD, Json
from poolkeeper.cli.errors import fail
from poolkeeper.cli.kube import connect, full_name, merge_patch
from poolkeeper.cli.status.follow import changes

_NODE_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")


async def drain_workers(
    pod: str | None, node: str | None, namespace: str | None, *, wait: bool
) -> None:
    async with await connect() as client:
        if node is None:
            namespace, fields = namespace or context_namespace(), f"metadata.name={pod}"
            targets = [await _named(client, namespace, pod or "")]
        else:
            fields = f"spec.nodeName={node}"
            targets = await _on_node(client, node, namespace)
        for target in targets:
            patch = {"metadata": {"annotations": {keys.DRAIN: target["metadata"]["uid"]}}}
            with ignoring(404, 409):  # The pod is already deleted.
                await merge_patch(client, POD, target, patch)
        if not wait:
            typer.echo(f"Asked for {len(targets)} to be drained.")
        elif targets:
            await _follow(client, namespace, fields, targets)


async def _named(client: KubeClient, namespace: str, name: str) -> Json:
    if not name or (found := await client.get(POD, namespace, name)) is None:
        fail(f"there is no pod {name} in namespace {namespace}")
    if reason := _why_not(found):
        fail(f"pod {name} {reason}")
    return found


async def _on_node(client: KubeClient, name: str, namespace: str | None) -> list[Json]:
    if not _NODE_NAME.fullmatch(name) or (node := await client.get(NODE, None, name)) is None:
        fail(f"there is no node {name}")
    targets = []
    for pod in await client.items(POD, namespace, keys.POOL, f"spec.nodeName={name}"):
        if reason := _why_not(pod):
            typer.echo(f"{full_name(pod)}: skipped, since it {reason}")
        else:
            targets.append(pod)
    if not targets:
        typer.echo(f"There is no worker to drain on {name}.")
    elif read_node(node) is None:
        typer.echo(f"{name} is not cordoned, so replacements may start there too.", err=True)
    return targets


def _why_not(obj: Json) -> str | None:
    if not label(obj, keys.POOL) or read_pod(obj) is None:
        return "is not a pool's worker"
    return None


async def _follow(
    client: KubeClient, namespace: str | None, fields: str, targets: list[Json]
) -> None:
    shown = dict.fromkeys((pod["metadata"]["uid"] for pod in targets), "")
    async with aclosing(changes(client, namespace, [(POD, keys.POOL)])) as changing:
        async for _ in changing:
            listed = await client.items(POD, namespace, keys.POOL, fields)
            present = {pod["metadata"]["uid"]: pod for pod in listed}
            for target in targets:
                uid = target["metadata"]["uid"]
                if (progress := _progress(present.get(uid))) != shown[uid]:
                    shown[uid] = progress
                    typer.echo(f"{full_name(target)}: {progress}")
            if not present.keys() & shown.keys():
                return


def _progress(obj: Json | None) -> str:
    if obj is None or (pod := read_pod(obj)) is None:
        return "deleted"
    if not pod.alive:
        return "stopping"
    if pod.drain_started is None:
        return "waiting for a replacement to be Active"
    return "drained" if pod.released else "draining; waiting until it is idle"
