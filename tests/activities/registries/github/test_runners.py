import asyncio
import json
import uuid
from contextlib import AsyncExitStack

import pytest

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.github import runner_cache
from poolkeeper.activities.registries.github.driver import GitHubRunners
from poolkeeper.activities.registries.github.ownership import ownership_label, runner_name
from poolkeeper.activities.registries.github.scope import Scope
from poolkeeper.activities.registries.seams import DrainState
from poolkeeper.api.names import PoolRef
from poolkeeper.api.systems.github import GitHubRegistry
from poolkeeper.api.worker import WorkerState
from support.github import FakeGitHub, MemoryStatusStore, description

POOL = PoolRef("test", "ci", "linux")
LABELS = ["self-hosted", "linux"]


@pytest.fixture
async def start():
    async with AsyncExitStack() as stack:

        async def start(scope="acme", *, github=None, **options):
            github = github or await stack.enter_async_context(FakeGitHub(scope, **options))
            runners = GitHubRunners(github.access(), MemoryStatusStore())
            stack.push_async_callback(runners.close)
            return github, runners

        yield start


def add_our_runner(github, worker, ref=POOL):
    return github.add_runner(runner_name(ref, worker), [ownership_label(ref)])


@pytest.mark.parametrize(
    ("url", "api", "path"),
    [
        ("https://github.com/acme", "https://api.github.com", "orgs/acme"),
        ("https://www.github.com/acme/app/", "https://api.github.com", "repos/acme/app"),
        ("https://acme.ghe.com/enterprises/acme", "https://api.acme.ghe.com", "enterprises/acme"),
        ("https://git.example:8443/acme", "https://git.example:8443/api/v3", "orgs/acme"),
    ],
)
def test_the_api_is_found_from_the_url(url, api, path):
    scope = Scope.of(GitHubRegistry(url=url, secret_ref={"name": "s"}))
    assert (str(scope.api), scope.actions) == (api, f"{path}/actions")


def test_names_fit_and_never_change():
    uid = str(uuid.UUID(int=1))
    assert runner_name(POOL, uid) == f"linux-391d2fa6-{uid}"
    assert ownership_label(POOL) == "poolkeeper.test.ci.linux"
    long = {runner_name(PoolRef("test", "ci", "p" * 62 + end), uid) for end in "ab"}
    assert [len(name) for name in long] == [64, 64]


@pytest.mark.parametrize("scope", ["acme", "acme/app", "enterprises/acme"])
async def test_a_runner_is_registered_listed_and_removed(start, scope):
    github, runners = await start(scope)
    record, config = await runners.register_runner(POOL, "w", [*LABELS, "Linux"], None)
    runner = github.runner(config)
    assert (record.name, record.uid, record.registry) == ("w", str(runner.id), "github")
    assert (record.info.pod_name, record.state) == (runner.name, WorkerState.UNREADY)
    assert runner.labels == ["self-hosted", "Linux", "poolkeeper.test.ci.linux"]
    assert await runners.list_records() == {"linux": {"w": record}}

    github.connect(config)
    assert (await runners.list_records("linux"))["linux"]["w"].state is WorkerState.ACTIVE
    assert await runners.list_records("other") == {}
    assert (await runners.stop_intake(POOL, "w", record.uid)).state is DrainState.IDLE
    assert (await runners.stop_intake(POOL, "w", record.uid)).state is DrainState.ABSENT
    assert not github.runners


async def test_a_busy_runner_stays_until_github_removes_it(start):
    github, runners = await start()
    record, config = await runners.register_runner(POOL, "w", LABELS, None)
    job = github.assign(config)
    _, restarted = await start(github=github)
    assert (await runners.stop_intake(POOL, "w", record.uid)).state is DrainState.BUSY
    assert (await restarted.stop_intake(POOL, "w", None)).state is DrainState.BUSY
    assert (await runners.list_records())["linux"]["w"].busy

    github.finish(job)
    assert (await runners.stop_intake(POOL, "w", record.uid)).state is DrainState.ABSENT
    assert await runners.list_records() == {}


async def test_a_lost_reply_leaves_no_leftover_runner(start):
    github, runners = await start()
    github.lose_reply()
    with pytest.raises(ExternalError, match="no answer"):
        await runners.register_runner(POOL, "w", LABELS, None)
    record, config = await runners.register_runner(POOL, "w", LABELS, None)
    assert [call.status for call in github.called("register")] == [201, 409, 201]
    assert [runner.config for runner in github.runners.values()] == [config]
    assert await runners.list_records() == {"linux": {"w": record}}


async def test_a_late_registration_spares_the_runner_that_is_running(start):
    github, runners = await start(auto_connect=True)
    _, config = await runners.register_runner(POOL, "w", LABELS, None)
    with pytest.raises(ExternalError) as caught:
        await runners.register_runner(POOL, "w", LABELS, None)
    assert caught.value.is_conflict
    assert github.runner(config)


async def test_a_runner_is_owned_only_if_its_name_and_label_agree(start):
    github, runners = await start()
    dotted = PoolRef("test", "ci", "a.b")
    add_our_runner(github, "ours"), add_our_runner(github, "dotted", dotted)
    add_our_runner(github, "w", PoolRef("other", "ci", "linux"))
    add_our_runner(github, "w", PoolRef("test", "other", "linux"))
    github.add_runner("by-hand", [ownership_label(POOL)])
    github.add_runner(runner_name(POOL, "unlabelled"))
    by_pool = await runners.list_records()
    assert {pool: set(records) for pool, records in by_pool.items()} == {
        "linux": {"ours"},
        "a.b": {"dotted"},
    }


async def test_a_wrong_id_deletes_no_other_runner(start):
    github, runners = await start()
    theirs, _ = github.add_runner("theirs"), add_our_runner(github, "w")
    assert (await runners.stop_intake(POOL, "w", str(theirs.id))).state is DrainState.IDLE
    assert list(github.runners.values()) == [theirs]


async def test_lost_access_does_not_pass_for_an_absent_runner(start):
    github, runners = await start("acme/app")
    record, config = await runners.register_runner(POOL, "w", LABELS, None)
    github.assign(config)
    github.hidden.add("acme/app")
    for attempt in (runners.stop_intake(POOL, "w", record.uid), runners.list_records()):
        with pytest.raises(ExternalError, match="the credentials cannot see it"):
            await attempt
    github.hidden.clear()
    assert (await runners.list_records())["linux"]["w"].busy


@pytest.mark.parametrize("scope", ["acme", "enterprises/acme"])
async def test_groups_are_found_by_name_once_for_many_runners(start, scope):
    github, runners = await start(scope, page_size=1)
    github.groups["GPU"] = 7
    await asyncio.gather(*(runners.register_runner(POOL, f"w{n}", LABELS, "gpu") for n in range(3)))
    assert [runner.group for runner in github.runners.values()] == [7, 7, 7]
    assert len(github.called("list_groups")) == 2
    with pytest.raises(ExternalError, match="acme has no runner group 'arm'") as caught:
        await runners.register_runner(POOL, "w", LABELS, "arm")
    assert caught.value.reason == "Refused"


async def test_a_repository_has_no_groups(start):
    github, runners = await start("acme/app")
    with pytest.raises(ExternalError, match="is a repository, which has no runner groups"):
        await runners.register_runner(POOL, "w", LABELS, "gpu")
    assert not github.calls


async def test_an_unchanged_listing_costs_nothing(start):
    github, runners = await start()
    for n in range(250):
        add_our_runner(github, f"w{n}")
    first = await runners.list_records()
    assert len(first["linux"]) == 250
    assert await runners.list_records() == first
    github.connect(runner_name(POOL, "w120"))
    assert (await runners.list_records())["linux"]["w120"].state is WorkerState.ACTIVE
    assert [call.status for call in github.calls] == [200] * 3 + [304] * 3 + [304, 200, 304]


async def test_callers_share_a_listing_that_shows_their_own_writes(start, monkeypatch):
    monkeypatch.setattr(runner_cache, "FRESH_SECONDS", 3600)
    github, runners = await start()
    add_our_runner(github, "old")
    impatient = asyncio.create_task(runners.list_records())
    patient = asyncio.gather(*(runners.list_records("linux") for _ in range(10)))
    await asyncio.sleep(0)
    impatient.cancel()
    assert all(set(by_pool["linux"]) == {"old"} for by_pool in await patient)
    await runners.register_runner(POOL, "new", LABELS, None)
    await runners.stop_intake(POOL, "old", None)
    assert set((await runners.list_records())["linux"]) == {"new"}
    assert len(github.called("list_runners")) == 1


async def test_writes_made_during_a_listing_are_not_undone_by_it(start):
    github, runners = await start(page_size=1)
    add_our_runner(github, "old"), add_our_runner(github, "kept")
    await runners.list_records()

    async def write_before_the_last_page(call):
        if call.query.get("page") == "2":
            fault.lift()
            await runners.stop_intake(POOL, "old", None)
            await runners.register_runner(POOL, "new", LABELS, None)

    fault = github.intercept(write_before_the_last_page, on="list_runners")
    assert set((await runners.list_records())["linux"]) == {"kept", "new"}


@pytest.mark.parametrize("seen_before", [True, False])
async def test_a_runner_that_paging_skips_is_not_lost(start, seen_before):
    github, runners = await start(page_size=2)
    first, _, _, _ = (
        github.add_runner("a"),
        github.add_runner("b"),
        add_our_runner(github, "w"),
        github.add_runner("c"),
    )
    if seen_before:
        await runners.list_records()

    def shift(call):
        if call.query.get("page") == "2" and github.runners.pop(first.id, None) and seen_before:
            # The total stays the same, so the pages do not reveal the gap.
            github.add_runner("d")

    github.intercept(shift, on="list_runners")
    assert set((await runners.list_records())["linux"]) == {"w"}
    assert len(github.called("get_runner")) == seen_before


async def test_a_lagging_listing_does_not_bring_back_a_deleted_runner(start):
    github, runners = await start()
    stale = {"total_count": 1, "runners": [add_our_runner(github, "w").to_json()]}
    assert (await runners.stop_intake(POOL, "w", None)).state is DrainState.IDLE
    github.reply_garbage(json.dumps(stale), on="list_runners")
    assert await runners.list_records() == {}


async def test_a_runner_that_was_wrongly_missing_comes_back(start):
    github, runners = await start()
    record, _ = await runners.register_runner(POOL, "w", LABELS, None)
    github.runners, kept = {}, github.runners
    assert await runners.list_records() == {}
    github.runners = kept
    assert await runners.list_records() == {"linux": {"w": record}}


async def test_fetching_the_description_holds_up_no_other_task(monkeypatch):
    loop = asyncio.get_running_loop()

    def fetch():
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(timeout=30)

    monkeypatch.setattr(description, "load", fetch)
    async with FakeGitHub() as github:
        assert github.origin.startswith("http://127.0.0.1:")


def test_the_description_catches_what_departs_from_it():
    register = "POST /orgs/{org}/actions/runners/generate-jitconfig"
    good = {"name": "n", "runner_group_id": 1, "labels": ["x"]}
    assert not list(description.request_errors(register, {"org": "acme"}, good))
    for bad in ({"labels": []}, {"runner_group_id": "1"}, {"label": "x"}):
        assert list(description.request_errors(register, {}, good | bad))
    assert list(description.request_errors(register, {"per_page": "1"}, good))
    assert description.reply_errors(register, 201, {"runner": {}, "encoded_jit_config": "x"})
    assert description.reply_errors(register, 202, None)
