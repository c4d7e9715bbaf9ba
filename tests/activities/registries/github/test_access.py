"""Credentials, rate limits, and a GitHub that misbehaves."""

import asyncio
import logging
import ssl
import time
import traceback
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.github import transport
from poolkeeper.activities.registries.github.driver import GitHubRunners
from poolkeeper.activities.registries.seams import DrainState
from poolkeeper.api.names import PoolRef
from support.certificates import Authority
from support.github import FakeGitHub, MemoryStatusStore
from support.github.access import App
from support.proxy.connect import ConnectProxy, use_proxies
from support.waiting import eventually

POOL = PoolRef("test", "ci", "linux")


@pytest.fixture
async def github():
    async with FakeGitHub() as github:
        yield github


@pytest.fixture
async def connect(github):
    async with AsyncExitStack() as stack:

        def connect(secret=None, status_store=None, to=github, **spec):
            runners = GitHubRunners(to.access(secret, **spec), status_store or MemoryStatusStore())
            stack.push_async_callback(runners.close)
            return runners

        yield connect


def register(runners, worker="w"):
    return runners.register_runner(POOL, worker, ["self-hosted"], None)


async def failure(call):
    with pytest.raises(ExternalError) as caught:
        await call
    return caught.value


async def succeeds(call):
    try:
        await call
    except ExternalError:
        return False
    return True


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict.fromkeys(App().secret, ""), "needs github_token, or all of github_app_id"),
        ({"github_app_installation_id": " "}, "lacks github_app_installation_id"),
        ({"github_app_installation_id": "../hush"}, "installation_id that is not a number"),
        ({"github_app_private_key": "hush"}, "not an unencrypted RSA key"),
        ({"github_token": "hush"}, "has both github_token and a GitHub App"),
        ({"github_app_id": "", "github_token": "hush\nhush"}, "github_token that is not a token"),
        ({"ca.crt": "hush"}, "ca.crt is not a PEM certificate"),
    ],
)
async def test_an_unusable_secret_is_explained(github, connect, change, message):
    with pytest.raises(ExternalError, match=message) as caught:
        connect(github.app.secret | change)
    assert caught.value.reason == "SecretInvalid"
    assert "hush" not in str(caught.value)


async def test_a_token_may_end_in_a_newline(github, connect):
    assert await connect({"github_token": github.token + "\n"}).list_records() == {}


async def test_an_app_shares_one_token_and_renews_it(github, connect):
    runners = connect(github.app.secret)
    await asyncio.gather(*(register(runners, f"w{n}") for n in range(5)))
    assert len(github.called("issue_token")) == 1

    github.app.tokens.clear()
    github.app.token_seconds = 60
    assert len((await runners.list_records())["linux"]) == 5
    assert [call.status for call in github.calls[-3:]] == [401, 201, 200]
    # That token is about to expire, so it is replaced before it is refused.
    await runners.list_records()
    assert [call.status for call in github.calls[-2:]] == [201, 304]


@pytest.mark.parametrize("key", ["github_app_id", "github_app_installation_id"])
async def test_an_unknown_app_is_refused(github, connect, key):
    error = await failure(connect(github.app.secret | {key: "9"}).list_records())
    assert error.reason == "CredentialsRefused"
    assert "check the App's ID" in str(error)


def _huge(_):
    return web.Response(body=b" " * (transport.LARGEST_REPLY + 1))


@pytest.mark.parametrize(
    ("misbehave", "reason"),
    [
        (lambda github: github.fail(401), "CredentialsRefused"),
        (lambda github: github.fail(403), "CredentialsRefused"),
        (lambda github: github.fail(404), "Refused"),
        (lambda github: github.fail(500), "RegistryFailing"),
        (lambda github: github.reply_garbage(), "RegistryFailing"),
        (lambda github: github.reply_garbage("{}"), "RegistryFailing"),
        (lambda github: github.intercept(_huge), "RegistryFailing"),
        (lambda github: github.stall(), "RegistryUnreachable"),
        (lambda github: github.stop(), "RegistryUnreachable"),
    ],
    ids=["401", "403", "404", "500", "html", "empty", "huge", "slow", "down"],
)
async def test_a_failing_github_never_looks_empty_or_idle(
    github, connect, monkeypatch, caplog, misbehave, reason
):
    caplog.set_level(logging.DEBUG)
    runners = connect()
    record, config = await register(runners)
    if asyncio.iscoroutine(fault := misbehave(github)):
        await fault
    with monkeypatch.context() as patch:
        patch.setattr(transport, "REPLY_SECONDS", 0.1 if "Unreachable" in reason else 15)
        calls = (
            runners.list_records(),
            runners.stop_intake(POOL, "w", record.uid),
            register(runners, "other"),
        )
        errors = [await failure(call) for call in calls]
    assert [error.reason for error in errors] == [reason] * 3
    shown = caplog.text + "".join(line for e in errors for line in traceback.format_exception(e))
    for secret in (github.token, config, "must not be quoted"):
        assert secret not in shown

    await github.start() if asyncio.iscoroutine(fault) else fault.lift()
    assert await runners.list_records() == {"linux": {"w": record}}


@pytest.mark.parametrize("header", ["Location", "Link"])
async def test_the_token_goes_to_no_other_origin(github, connect, header):
    async with FakeGitHub() as elsewhere:
        target = f"{elsewhere.origin}/api/v3/orgs/acme/actions/runners"
        page = {"total_count": 0, "runners": []}
        response = {
            "Location": web.Response(status=307, headers={"Location": target}),
            "Link": web.json_response(page, headers={"Link": f'<{target}>; rel="next"'}),
        }
        github.intercept(lambda _: response[header])
        assert "points away from" in str(await failure(connect().list_records()))
        assert not elsewhere.calls


async def test_a_redirect_within_the_api_is_followed_but_not_for_ever(github, connect):
    moved = {"Location": "/api/v3/orgs/acme/actions/runners/generate-jitconfig"}
    github.intercept(lambda _: web.Response(status=307, headers=moved), times=1)
    assert github.runner((await register(connect()))[1])
    github.intercept(lambda _: web.Response(status=307, headers=moved))
    assert "redirects again and again" in str(await failure(register(connect())))


async def test_pages_that_never_end_are_an_error(github, connect):
    link = {"Link": '</api/v3/orgs/acme/actions/runners?page=2>; rel="next"'}
    github.intercept(lambda _: web.json_response({"total_count": 0, "runners": []}, headers=link))
    assert "has no last page" in str(await failure(connect().list_records()))


async def test_the_api_may_be_elsewhere_than_the_url(github, connect):
    runners = connect(url="https://git.invalid/acme", apiUrl=f"{github.origin}/api/v3/")
    assert github.runner((await register(runners))[1])


async def test_a_private_authority_is_trusted_only_if_the_secret_has_it(connect, tmp_path):
    authority, pem = Authority(), tmp_path / "server.pem"
    pem.write_text("".join(authority.issue().values()))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pem)
    async with FakeGitHub(tls=context) as github:
        assert "is ca.crt missing" in str(await failure(connect(to=github).list_records()))
        assert (
            await connect(github.secret | {"ca.crt": authority.pem}, to=github).list_records() == {}
        )


async def test_the_proxy_is_used_unless_the_servers_range_is_exempt(connect, tmp_path, monkeypatch):
    authority, pem = Authority(), tmp_path / "server.pem"
    pem.write_text("".join(authority.issue().values()))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pem)
    async with FakeGitHub(tls=context) as github, ConnectProxy() as proxy:

        def call(**variables):
            use_proxies(monkeypatch, **variables)
            return connect(github.secret | {"ca.crt": authority.pem}, to=github).list_records()

        assert await call(HTTPS_PROXY=proxy.url, NO_PROXY="127.0.0.0/8") == {} and not proxy.calls
        assert await call(HTTPS_PROXY=proxy.url) == {} and proxy.tunnels
        error = await failure(call(HTTPS_PROXY=proxy.url_with_wrong_password))
        assert str(error).endswith("the proxy answered 407")


async def test_few_calls_are_under_way_and_none_starts_once_limited(github, connect):
    runners, gate = connect(), asyncio.Event()
    github.intercept(lambda _: gate.wait())
    calls = asyncio.gather(*(failure(register(runners, f"w{n}")) for n in range(50)))
    await eventually(lambda: len(github.calls) == transport.CONCURRENCY)
    github.limits.throttle(600, retry_after=False)
    gate.set()
    assert len({str(error) for error in await calls}) == 1
    assert len(github.calls) == transport.CONCURRENCY


@pytest.mark.parametrize(
    ("impose", "seconds"),
    [
        (lambda limits: limits.exhaust(900), 900),
        (lambda limits: limits.exhaust(900, status=429), 900),
        (lambda limits: limits.throttle(300), 300),
        (lambda limits: limits.throttle(300, status=429), 300),
        (lambda limits: limits.throttle(300, retry_after=False), 60),
        (lambda limits: limits.throttle(10**9), 3660),
    ],
    ids=["primary", "primary-429", "secondary", "secondary-429", "no-retry-after", "absurd"],
)
async def test_one_rate_limit_error_stops_every_replica(github, connect, impose, seconds):
    status_store, start = MemoryStatusStore(), time.time()
    first, second = connect(status_store=status_store), connect(status_store=status_store)
    impose(github.limits)
    errors = [await failure(first.list_records())]
    until = status_store.status.rate_limited_until
    assert start + seconds - 1 <= until.timestamp() <= time.time() + seconds + 2

    for runners in (first, second):
        calls = runners.list_records(), register(runners), runners.stop_intake(POOL, "w", "1")
        errors += [await failure(call) for call in calls]
    message = f"GitHub's rate limit is used up until {until:%FT%TZ}"
    assert {(error.reason, str(error)) for error in errors} == {("RateLimited", message)}
    assert len(github.calls) == len(status_store.patches) == 1


async def test_the_last_call_within_the_rate_limit_succeeds_and_calls_resume_after_it(
    github, connect
):
    status_store = MemoryStatusStore()
    runners = connect(status_store=status_store)
    github.limits.exhaust(2, remaining=1)
    record, _ = await register(runners)
    await eventually(lambda: succeeds(runners.list_records()))
    assert (await runners.stop_intake(POOL, "w", record.uid)).state is DrainState.IDLE
    assert [call.status for call in github.calls] == [201, 200, 204]
    assert [bool(patch["rateLimitedUntil"]) for patch in status_store.patches] == [True, False]


async def test_waits_double_while_github_keeps_refusing(github, connect, monkeypatch):
    status_store, now, waits = MemoryStatusStore(), [float(int(time.time()))], []
    runners = connect(status_store=status_store)
    monkeypatch.setattr(time, "time", lambda: now[0])
    github.limits.throttle(3000, retry_after=False)
    for _ in range(3):
        await failure(runners.list_records())
        until = status_store.status.rate_limited_until.timestamp()
        waits.append(until - now[0])
        now[0] = until
    assert waits == [60, 120, 240]


async def test_a_limit_is_obeyed_though_it_cannot_be_shared(github, connect):
    status_store = MemoryStatusStore()
    status_store.failing = True
    runners = connect(status_store=status_store)
    github.limits.exhaust(900)
    assert [(await failure(runners.list_records())).reason for _ in range(2)] == ["RateLimited"] * 2
    assert len(github.calls) == 1


async def test_reads_slow_down_as_the_rate_limit_nears(github, connect):
    runners, paces = connect(), []
    for remaining in (4000, 2000, 100):
        github.limits.exhaust(3000, remaining=remaining)
        await runners.list_records()
        paces.append(runners.poll_seconds)
    assert paces == [(2, 30), (pytest.approx(6, rel=0.1), 30), pytest.approx((120, 120), rel=0.1)]


async def test_closing_ends_the_calls_under_way(github, connect):
    runners = connect()
    github.stall()
    calls = asyncio.gather(failure(runners.list_records()), failure(register(runners)))
    await eventually(lambda: len(github.calls) == 2)
    await runners.close()
    assert all(error.is_conflict for error in [*await calls, await failure(runners.list_records())])
