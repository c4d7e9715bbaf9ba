"""Poolkeeper's clients of registries, without an operator around them."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.drivers import Access, driver_of
from poolkeeper.api.names import PoolRef
from poolkeeper.api.registry import RegistrySpec
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.view import WorkerInfo

CREW = PoolRef("main", "jobs", "crew")


def listing(**changes):
    usual = WorkerInfo(
        "v1", "local", "crew-abc", "node-1", "127.0.0.2", None, WorkerState.ACTIVE, 0
    )
    return replace(usual, **changes)


def _access(spec, secret, ref):
    data = {key: value.encode() for key, value in secret.items()}
    return Access(ref.installation, ref.namespace, "store", RegistrySpec.model_validate(spec), data)


def client_of(spec, secret, ref=CREW):
    access = _access(spec, secret, ref)
    return driver_of(access.spec.system).connect(access, None)


def process_source(spec, secret):
    return _opened("processes", spec, secret)


def queue_source(spec, secret):
    return _opened("queues", spec, secret)


@asynccontextmanager
async def _opened(seam, spec, secret):
    access = _access(spec, secret, CREW)
    source = getattr(driver_of(access.spec.system), seam)(access)
    try:
        yield source
    finally:
        await source.close()


@asynccontextmanager
async def connected(spec, secret, ref=CREW):
    client = client_of(spec, secret, ref)
    try:
        yield client
    finally:
        await client.close()


async def drain(store, ref, record):
    return (await store.stop_intake(ref, record.name, record.uid)).record


async def fails(call, reason, saying=""):
    """Every secret and every reply that must not be quoted has "canary" in it."""
    with pytest.raises(ExternalError) as caught:
        await call
    error = caught.value
    assert (error.reason, saying in str(error)) == (reason, True), str(error)
    assert "canary" not in str(error) and error.__cause__ is None
    return str(error)
