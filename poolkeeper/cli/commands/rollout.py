"""`poolkeeper promote`, `abort` and `retry`.

Each command writes an annotation that names a version, and never the spec. So RBAC applies,
GitOps tools see no drift, and a request cannot hit a version that was deployed meanwhile.
"""

import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from poolkeeper.api import keys
from poolkeeper.cli.errors import fail, failing_on, run_or_fail
from poolkeeper.cli.options import Namespace, PoolName

if TYPE_CHECKING:
    from poolkeeper.plan.view import Pool

Version = Annotated[
    str | None, typer.Option(help="Refuse unless this is the version being rolled out.")
]

Request = Callable[["Pool", str], dict[str, str | None]]


def promote(pool: PoolName, namespace: Namespace = None, version: Version = None) -> None:
    """Make the new version current, skipping its steps. `rollout.gate` must still pass."""

    def request(found: "Pool", target: str) -> dict[str, str | None]:
        retry = _retry_annotations(target) if _has_stopped(found, target) else {}
        return retry | {keys.PROMOTE: target}

    _send(pool, namespace, version, request, "will be promoted as soon as it is ready")


def abort(pool: PoolName, namespace: Namespace = None, version: Version = None) -> None:
    """Stop a rollout, and roll back to the current version."""

    def request(found: "Pool", target: str) -> dict[str, str | None]:
        if found.status.current_version is None and not found.profile.is_routed:
            fail(f"pool {found.name} has no earlier version to go back to")
        return {keys.ABORT: target, keys.PROMOTE: None}

    _send(pool, namespace, version, request, "is being withdrawn")


def retry(pool: PoolName, namespace: Namespace = None, version: Version = None) -> None:
    """Resume a rollout that failed or was aborted, running its gate again."""

    def request(found: "Pool", target: str) -> dict[str, str | None]:
        if not _has_stopped(found, target):
            fail(f"the rollout of {target} has neither failed nor been aborted")
        return _retry_annotations(target)

    _send(pool, namespace, version, request, "will be tried again")


def _retry_annotations(version: str) -> dict[str, str | None]:
    return {keys.RETRY: f"{version}/{secrets.token_hex(4)}", keys.ABORT: None}


def _has_stopped(pool: "Pool", version: str) -> bool:
    rollout = pool.status.rollout
    failed = rollout is not None and rollout.version == version and rollout.failure is not None
    return failed or pool.requests.get(keys.ABORT) == version


def _send(
    name: str, namespace: str | None, expected: str | None, request: Request, outcome: str
) -> None:
    from poolkeeper.activities.cache.readers import read_pool
    from poolkeeper.activities.clusters.credentials import context_namespace
    from poolkeeper.api.kinds import WORKER_POOL
    from poolkeeper.cli.kube import connect
    from poolkeeper.plan.resources.pod_template import SpecError, version_of

    async def annotate(namespace: str) -> str:
        async with await connect() as client:
            if (found := await client.get(WORKER_POOL, namespace, name)) is None:
                fail(f"there is no pool {name} in namespace {namespace}")
            pool = read_pool(found)
            target = version_of(pool.spec)
            if expected not in (None, target):
                fail(f"pool {name} asks for {target}, not {expected}")
            if pool.deleted_at:
                fail(f"pool {name} is being deleted")
            if target == pool.status.current_version:
                fail(f"{target} is already current; to go back, apply the earlier template")
            patch = {"metadata": {"uid": pool.uid, "annotations": request(pool, target)}}
            await client.patch(WORKER_POOL, namespace, name, patch)
            return target

    with failing_on(SpecError):
        target = run_or_fail(annotate(namespace or context_namespace()))
    typer.echo(f"{target} {outcome}. Follow it with `poolkeeper status {name} --watch`.")
