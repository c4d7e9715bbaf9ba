"""Every client of Redis follows a failover, behind one address or through Sentinel."""

import asyncio
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from redis import Redis
from redis.exceptions import ConnectionError as RedisConnectionError

from poolkeeper.activities.registries import redis_sentinel, redis_server
from poolkeeper.activities.registries.seams import Host
from poolkeeper.plan.autoscale.demand import Queue
from poolkeeper.sandbox.loopback import reserve_port
from poolkeeper.sandbox.processes.launcher import Launcher
from poolkeeper.sandbox.processes.service import Service
from poolkeeper.sandbox.programs import find_programs
from support.backends import CREW, connected, fails, listing, process_source, queue_source
from support.proxy.tcp import TcpProxy
from support.waiting import eventually

PASSWORD, SENTINEL_PASSWORD = "canary-password", "canary-sentinel"
SECRET = {"password": PASSWORD}
BOTH = SECRET | {"sentinel-password": SENTINEL_PASSWORD}
LISTS = {"redis": "jobs", "celery": "jobs", "sidekiq": "queue:jobs", "rq": "rq:queue:jobs"}
JOBS, HOSTS = Queue("jobs"), [Host("crew-a")]


def node(port, password=PASSWORD):
    client = Redis("127.0.0.1", port, password=password, protocol=2, retry=None)
    return SimpleNamespace(port=port, url=f"redis://127.0.0.1:{port}/0", redis=client)


@pytest.fixture
def servers(run_valkey):
    """Two primaries with their own data, so that a test can tell which one a client reads."""
    options = "--primaryauth", PASSWORD, "--repl-diskless-sync-delay", 0
    with run_valkey(*options) as old, run_valkey(*options) as new:
        yield [node(urlsplit(service.url).port) for service in (old, new)]


@pytest.fixture
def sentinel(servers, tmp_path, monkeypatch):
    monkeypatch.setattr(redis_sentinel, "_ASK_EVERY", 0)
    with ExitStack() as exit_stack:
        launcher, port = Launcher(), reserve_port(exit_stack)
        exit_stack.callback(launcher.close)
        (tmp_path / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {port}\nrequirepass {SENTINEL_PASSWORD}\n"
        )
        found = node(port, SENTINEL_PASSWORD)

        def answers():
            try:
                return found.redis.ping()
            except RedisConnectionError:
                return False

        argv = [str(find_programs() / "valkey-server"), "sentinel.conf", "--sentinel"]
        Service(
            "sentinel", launcher, argv, tmp_path / "log", cwd=tmp_path, checks=[answers]
        ).start()
        found.settings = {"url": found.url, "sentinel": {"masterName": "main"}}
        monitor(found, servers[0])
        yield found


def monitor(sentinel, server):
    if sentinel.redis.sentinel_masters():
        sentinel.redis.sentinel_remove("main")
    sentinel.redis.sentinel_monitor("main", "127.0.0.1", server.port, 1)
    sentinel.redis.sentinel_set("main", "auth-pass", PASSWORD)


async def waiting(source):
    return (await source.read_queues([JOBS]))[JOBS].waiting


async def test_a_write_to_a_demoted_primary_is_repeated_on_a_new_connection(servers):
    old, new = servers
    async with (
        TcpProxy(old.port) as service,
        connected({"redis": {"url": f"redis://{service.address}"}}, SECRET) as store,
    ):
        await asyncio.gather(*(store.register(CREW, name, listing(), None) for name in "abc"))
        old.redis.replicaof("127.0.0.1", new.port)
        await fails(store.register(CREW, "w", listing(), None), "RegistryFailing", "read-only")

        service.point_at(new.port)
        await asyncio.gather(*(store.register(CREW, name, listing(), None) for name in "xyz"))
        assert set((await store.list_records())["crew"]) == set("xyz")


@pytest.mark.parametrize("system", LISTS)
async def test_a_reader_leaves_a_former_primary_that_still_answers(servers, system, monkeypatch):
    old, new = servers
    new.redis.rpush(LISTS[system], "job")
    async with (
        TcpProxy(old.port) as service,
        queue_source({system: {"url": f"redis://{service.address}"}}, SECRET) as source,
    ):
        assert await waiting(source) == 0
        service.point_at(new.port)
        assert await waiting(source) == 0
        monkeypatch.setattr(redis_server, "_CONNECTION_LIFETIME", 0)
        assert await waiting(source) == 1


@pytest.mark.parametrize("system", LISTS)
async def test_queues_are_read_where_the_sentinel_says(servers, sentinel, system):
    servers[1].redis.rpush(LISTS[system], "job")
    async with queue_source({system: sentinel.settings}, BOTH) as source:
        assert await waiting(source) == 0
        monitor(sentinel, servers[1])
        assert await waiting(source) == 1


async def test_records_survive_a_failover_by_sentinel(servers, sentinel):
    old, new = servers
    new.redis.replicaof("127.0.0.1", old.port)
    await eventually(lambda: new.redis.info("replication")["master_link_status"] == "up")
    monitor(sentinel, old)
    async with connected({"redis": sentinel.settings}, BOTH) as store:
        await store.register(CREW, "before", listing(), None)
        await eventually(lambda: new.redis.keys())
        await eventually(lambda: any(r["runid"] for r in sentinel.redis.sentinel_slaves("main")))
        sentinel.redis.sentinel_failover("main")
        await eventually(lambda: sentinel.redis.sentinel_master("main")["port"] == new.port)

        await store.register(CREW, "after", listing(), None)
        assert set((await store.list_records())["crew"]) == {"before", "after"}
    assert new.redis.hexists("poolkeeper:{main/jobs}:pool:crew", "after")


async def test_a_sentinel_that_is_down_is_passed_over(sentinel):
    with ExitStack() as exit_stack:
        dead = {"url": f"redis://127.0.0.1:{reserve_port(exit_stack)}"}
        async with connected({"redis": sentinel.settings | dead}, BOTH) as store:
            await fails(store.list_records(), "RegistryUnreachable", "the Sentinel at 127.0.0.1")
        more = {"masterName": "main", "addresses": [f"127.0.0.1:{sentinel.port}"]}
        async with connected({"redis": dead | {"sentinel": more}}, BOTH) as store:
            assert await store.list_records() == {}


@pytest.mark.parametrize("system", ["sidekiq", "rq", "celery"])
async def test_what_keeps_the_primary_from_being_found_is_named(servers, sentinel, system):
    old, new = servers
    old.redis.replicaof("127.0.0.1", new.port)
    as_server = {"password": SENTINEL_PASSWORD}
    for settings, secret, reason, saying in [
        ({}, BOTH, "RegistryUnreachable", "which is a replica"),
        ({}, SECRET, "CredentialsRefused", "check the sentinel-password"),
        ({}, BOTH | as_server, "CredentialsRefused", f"{old.url} wants another password"),
        ({"sentinel": {"masterName": "mian"}}, BOTH, "RegistryFailing", "no primary named mian"),
        ({"url": new.url}, {"sentinel-password": PASSWORD}, "RegistryFailing", "not a Sentinel"),
        ({"sentinel": None}, as_server, "RegistryFailing", "set sentinel.masterName"),
    ]:
        async with process_source({system: sentinel.settings | settings}, secret) as source:
            await fails(source.list_processes(HOSTS), reason, saying)


async def test_a_node_of_a_redis_cluster_is_refused(run_valkey):
    with ExitStack() as exit_stack:
        options = "--cluster-enabled", "yes", "--cluster-port", reserve_port(exit_stack)
        settings = {"url": exit_stack.enter_context(run_valkey(*options)).url}
        refusal = "RegistryFailing", "Redis Cluster, which is not supported"
        async with connected({"redis": settings}, SECRET) as store:
            await fails(store.list_records(), *refusal)
            await fails(store.register(CREW, "w", listing(), None), *refusal)
        for system in ("sidekiq", "rq", "celery"):
            async with process_source({system: settings}, SECRET) as source:
                await fails(source.list_processes(HOSTS), *refusal)


@pytest.mark.parametrize("through", ["address", "sentinel"])
async def test_celerys_commands_follow_a_failover(servers, sentinel, through):
    old, new = servers
    async with TcpProxy(old.port) as service:
        by_address = {"url": f"redis://{service.address}/0"}
        settings = by_address if through == "address" else sentinel.settings
        async with process_source({"celery": settings}, BOTH) as source:

            async def reaches(server):
                with server.redis.pubsub(ignore_subscribe_messages=True) as workers:
                    workers.psubscribe("*celery.pidbox")
                    workers.get_message(timeout=1)
                    await source.list_processes(HOSTS)
                    return workers.get_message(timeout=0.1)

            assert await reaches(old)
            old.redis.replicaof("127.0.0.1", new.port)
            service.point_at(new.port)
            monitor(sentinel, new)
            assert await reaches(new)
