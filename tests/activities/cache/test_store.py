"""Which pools a change to a shared object wakes."""

import pytest

from poolkeeper.activities.cache.readers import read_registry, read_secret
from poolkeeper.activities.cache.store import EVERY_POOL, Listeners, Source, Store
from poolkeeper.api.kinds import SECRET, WORKER_REGISTRY
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.resources.limits import ROOM_FOR_FINALIZERS
from poolkeeper.plan.view import Unknown

EVERYONE = [("team", EVERY_POOL)]


def secret(finalizers, token="YQ=="):
    metadata = {"namespace": "team", "name": "s", "uid": "u", "resourceVersion": "1"}
    return {"metadata": metadata | {"finalizers": finalizers}, "data": {"token": token}}


@pytest.mark.parametrize(
    ("before", "after", "woken"),
    [
        (secret(["a", "b"]), secret(["b", "c"]), [("team", {"a", "c"})]),
        (secret(["a"]), secret(["a"]), []),
        (secret(["a"]), secret(["a", "b"], token="Yg=="), EVERYONE),
        (secret(["a" * ROOM_FOR_FINALIZERS]), secret([]), EVERYONE),
    ],
    ids=["finalizers", "nothing", "content", "room at last"],
)
def test_a_finalizer_wakes_only_its_owner(before, after, woken):
    heard = []
    listeners = Listeners(heard.append, finalizers_changed=lambda *change: heard.append(change))
    store = Store(Source(SECRET, read_secret, shared=True), listeners)
    store.put(before)
    heard.clear()
    store.put(after)
    assert heard == woken


@pytest.mark.parametrize(
    ("pool", "named", "affected"),
    [("other", ["known"], False), ("other", ["newer"], True), ("earlier-user", [], True)],
)
def test_an_unparsable_registry_affects_only_the_pools_that_use_it(pool, named, affected):
    store = Store(Source(WORKER_REGISTRY, read_registry, shared=True), Listeners())
    metadata = secret([PoolRef("main", "team", "earlier-user").finalizer])["metadata"]
    store.put({"metadata": metadata | {"name": "known"}, "spec": {"redis": {"url": "redis://r"}}})
    store.put({"metadata": metadata | {"name": "newer"}, "spec": {"future": {}}})
    store.connected()
    found = store.of(PoolRef("main", "team", pool), named)
    unknown = Unknown("this release cannot parse WorkerRegistry newer")
    assert found == unknown if affected else list(found) == ["known"]
