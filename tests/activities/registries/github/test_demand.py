"""Queued jobs, from polling and from webhooks."""

import asyncio
import hmac
import json
import logging
import re
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import aiohttp
import pytest

from poolkeeper.activities.errors import CallError
from poolkeeper.activities.registries.drivers import WebhookTarget
from poolkeeper.activities.registries.github import demand, jobs
from poolkeeper.activities.registries.github.driver import GitHubRunners
from poolkeeper.activities.registries.github.replies import Job
from poolkeeper.activities.registries.github.webhooks import is_signed
from poolkeeper.api.registry import MAX_QUEUED_JOBS, QueuedJob
from poolkeeper.worker.http.webhooks import LARGEST_BODY, serve_webhooks
from support.github import FakeGitHub, MemoryStatusStore, description
from support.waiting import eventually

WEBHOOK = {"secretRef": {"name": "github"}}
NOW = datetime(2026, 1, 1, tzinfo=UTC)


class Rig:
    """One registry: its GitHub, its status, its webhook's URL, and the replicas that follow it."""

    def __init__(self, stack, caplog):
        self._stack, self._caplog = stack, caplog
        self.status_store = MemoryStatusStore()

    async def start(self, scope="acme", **options):
        self.github = await self._stack.enter_async_context(FakeGitHub(scope, **options))
        self._caplog.set_level(logging.INFO)
        await self._stack.enter_async_context(serve_webhooks(("127.0.0.1", 0), self._find))
        address = re.search(r"Receiving webhooks on (\S+)", self._caplog.text)[1]
        self.url = f"http://{address}/webhooks/github/ci/github"
        return self.github

    def follow(self, secret=None, **spec):
        runners = GitHubRunners(self.github.access(secret, **spec), self.status_store)
        self._stack.push_async_callback(runners.close)
        task = asyncio.create_task(runners.follow_demand())
        self._stack.push_async_callback(self._cancel, task)

    async def shows(self, *queued):
        await eventually(lambda: self.queued == {job.id for job in queued})

    async def rounds(self, n):
        """Wait until the runs have been asked for that often again, in any status."""
        wanted = len(self.github.called("list_runs")) + 4 * n
        await eventually(lambda: len(self.github.called("list_runs")) >= wanted)

    async def send_webhook(self, job):
        assert await self.github.deliver(self.url, self.github.event(job)) == 200

    @property
    def queued(self):
        return set(map(int, self.status_store.status.queued_jobs))

    @property
    def error(self):
        return self.status_store.status.demand_error

    async def _find(self, namespace, name):
        if name == "unreadable":
            raise CallError("not watching")
        if (namespace, name) != ("ci", "github"):
            return None
        spec = self.github.access(webhook=WEBHOOK).spec
        return WebhookTarget(spec, self.github.webhook_secret.encode(), self.status_store)

    async def _cancel(self, task):
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


@pytest.fixture
async def rig(monkeypatch, caplog):
    for name in ("ROUND_SECONDS", "QUIET_ROUND_SECONDS", "REFUSED_SECONDS", "SECONDS_PER_CALL"):
        monkeypatch.setattr(demand, name, getattr(demand, name) / 200)
    async with AsyncExitStack() as stack:
        yield Rig(stack, caplog)


async def test_polling_finds_queued_jobs_in_runs_of_any_status(rig):
    github = await rig.start(page_size=2)
    running, waiting = github.queue(status="in_progress"), github.queue(status="waiting")
    queued = [github.queue("gpu", run=running.run), github.queue(run=waiting.run)]
    queued += [github.queue(repository="acme/lib") for _ in range(3)]
    queued += [github.queue(run=github.queue(status="pending").run, group="locked")]
    github.queue(repository="acme/unnamed")
    rig.follow(poll={"repositories": ["app", "acme/lib"]})
    await rig.shows(*queued)
    job = rig.status_store.status.queued_jobs[str(queued[0].id)]
    assert (job.repository, job.labels) == ("acme/app", ["gpu"])

    queued[0].status = "in_progress"
    github.finish(queued[2])
    del github.jobs[queued[3].id]
    await rig.shows(queued[1], *queued[4:])
    assert rig.error is None


async def test_at_rest_two_replicas_write_nothing_and_spend_nothing(rig):
    github = await rig.start()
    job = github.queue()
    for _ in range(2):
        rig.follow(poll={"repositories": ["app"]})
    await rig.shows(job)
    await eventually(lambda: sum(call.status == 200 for call in github.calls) == 2 * 5)
    remaining = github.limits.remaining
    await rig.rounds(6)
    assert (len(rig.status_store.patches), github.limits.remaining) == (1, remaining)


async def test_a_queued_job_that_the_listings_miss_is_kept(rig):
    github = await rig.start()
    await rig.send_webhook(job := github.queue())
    github.reply_garbage('{"workflow_runs": []}', on="list_runs")
    rig.follow(webhook=WEBHOOK)
    await rig.rounds(3)
    assert rig.queued == {job.id}
    assert len(rig.status_store.patches) == 1


async def test_lost_repeated_and_reordered_webhooks_are_corrected(rig):
    github = await rig.start()
    repeated, reordered, unfinished = github.queue(), github.queue(), github.queue()
    late = github.event(reordered)
    for job in (repeated, repeated, unfinished):
        await rig.send_webhook(job)
    assert len(rig.status_store.patches) == 2
    github.finish(reordered), github.finish(unfinished)
    await rig.send_webhook(reordered)
    await github.deliver(rig.url, late)
    assert rig.queued == {repeated.id, reordered.id, unfinished.id}

    rig.follow(webhook=WEBHOOK)
    await rig.shows(repeated)
    github.finish(repeated)
    await rig.shows()
    # No webhook comes, but this repository recently sent one, and so is polled.
    await rig.shows(github.queue())


async def test_a_repository_registry_with_webhooks_also_polls(rig):
    github = await rig.start("acme/app")
    rig.follow(webhook=WEBHOOK)
    await rig.shows(github.queue())


async def test_a_repository_that_cannot_be_read_is_reported_and_keeps_its_jobs(rig):
    github = await rig.start()
    await rig.send_webhook(unchecked := github.queue(repository="acme/a"))
    github.hidden.add("acme/a")
    rig.follow(webhook=WEBHOOK, poll={"repositories": ["app"]})
    await rig.shows(unchecked, github.queue())
    assert "refused to show the jobs of acme/a (404)" in await eventually(lambda: rig.error)
    github.hidden.clear()
    await eventually(lambda: rig.error is None)


@pytest.mark.parametrize(
    ("scope", "repository", "message"),
    [
        ("acme", "other/app", "the runners of acme cannot take the jobs of other/app"),
        ("acme", "..", "cannot take the jobs of acme/.."),
        ("acme/app", "lib", "cannot take the jobs of acme/lib"),
        ("enterprises/acme", "app", "must give app as OWNER/NAME"),
    ],
)
async def test_a_repository_out_of_scope_is_not_polled(rig, scope, repository, message):
    github = await rig.start(scope)
    rig.follow(poll={"repositories": [repository]})
    assert message in await eventually(lambda: rig.error)
    assert not github.calls


async def test_replicas_that_disagree_do_not_fight_over_the_error(rig, monkeypatch):
    await rig.start()
    rig.follow(poll={"repositories": ["app"]})
    await rig.rounds(2)
    rig.follow({"github_token": "wrong"}, poll={"repositories": ["app"]})
    assert "(401)" in await eventually(lambda: rig.error)
    await rig.rounds(6)
    assert len(rig.status_store.patches) == 1
    # The other replica may have died, so its error is overwritten in the end.
    monkeypatch.setattr(demand, "OVERWRITE_ERROR_SECONDS", 0)
    await eventually(lambda: {"demandError": None} in rig.status_store.patches)


async def test_polling_outlasts_failures_of_github_and_of_the_status(rig):
    github = await rig.start()
    job = github.queue()
    rig.status_store.failing = True
    rig.follow(poll={"repositories": ["app"]})
    await rig.rounds(2)
    rig.status_store.failing = False
    await rig.shows(job)
    github.fail(500)
    assert "answered 500" in await eventually(lambda: rig.error)
    assert rig.queued == {job.id}


@pytest.mark.parametrize("label_length", [5, 256])
def test_the_queued_jobs_are_bounded_and_a_full_list_stays_as_it_is(label_length):
    flood = [Job(id=n, status="queued", labels=["x" * label_length] * 2) for n in range(2500)]
    patch = jobs.difference({}, "acme/app", flood, (), NOW)
    assert len(patch) == MAX_QUEUED_JOBS if label_length == 5 else 500 < len(patch) < 1000
    assert len(json.dumps(patch)) < 512 << 10
    known = {key: QueuedJob.model_validate(job) for key, job in patch.items()}
    assert jobs.difference(known, "acme/app", reversed(flood), (), NOW) == {}
    overfull = known | {"9999": known["0"]}
    assert list(jobs.difference(overfull, "", [], (), NOW).values()) == [None]


def test_a_huge_job_is_left_out_and_a_stale_one_expires():
    huge = Job(id=2, status="queued", labels=["x" * 256] * 100)
    stale = {"1": QueuedJob(repository="acme/app", since=NOW - timedelta(hours=25))}
    assert jobs.difference(stale, "acme/app", [huge], (), NOW) == {"1": None}


def test_the_signature_is_the_one_github_publishes():
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    assert is_signed(b"Hello, World!", signature, b"It's a Secret to Everybody\n")
    assert not is_signed(b"Hello, World?", signature, b"It's a Secret to Everybody")
    assert not is_signed(b"", "sha256=é\udcff", b"secret")
    assert not is_signed(b"", "sha256=" + hmac.new(b"", b"", "sha256").hexdigest(), b"")


@pytest.mark.parametrize("scope", ["acme", "ACME/App", "enterprises/acme"])
async def test_a_job_is_in_the_status_from_queued_until_it_starts(rig, scope):
    github = await rig.start(scope)
    job, cancelled = github.queue(repository="acme/app", status="waiting"), github.queue()
    await rig.send_webhook(job)
    assert not rig.queued
    job.status = "queued"
    await rig.send_webhook(job), await rig.send_webhook(cancelled)
    assert rig.queued == {job.id, cancelled.id}
    github.assign(github.add_runner("r"), job), github.finish(cancelled)
    await rig.send_webhook(job), await rig.send_webhook(cancelled)
    assert not rig.queued


@pytest.mark.parametrize("scope", ["acme", "acme/app", "enterprises/acme"])
async def test_jobs_of_others_and_other_events_are_ignored(rig, scope):
    github = await rig.start(scope)
    event = github.event(github.queue(repository="other/app"))
    event.pop("enterprise", None)
    assert await github.deliver(rig.url, event) == 200
    assert await github.deliver(rig.url, description.webhook("ping", {}), kind="ping") == 200
    assert await github.deliver(rig.url, github.event(github.queue()), kind="push") == 200
    assert not rig.status_store.patches


async def test_a_delivery_may_be_a_form(rig):
    github = await rig.start()
    job = github.queue("c++ & co")
    form = urlencode({"payload": json.dumps(github.event(job))}).encode()
    assert await github.deliver(rig.url, form) == 200
    assert rig.status_store.status.queued_jobs[str(job.id)].labels == ["c++ & co"]


async def test_bad_deliveries_are_refused(rig):
    github = await rig.start()
    event = github.event(github.queue())
    assert await github.deliver(rig.url, event, secret="wrong") == 401
    assert await github.deliver(rig.url, b"not JSON", secret="wrong") == 401
    assert await github.deliver(rig.url, event | {"padding": "x" * LARGEST_BODY}) == 413
    for body in (b"not JSON", b"[" * 100_000, b"payload=", b"payload=\xff", b'{"action": 1}'):
        assert await github.deliver(rig.url, body) == 400

    async def unsigned(url):
        async with aiohttp.request("POST", url, json=event) as response:
            return response.status, await response.text()

    assert await unsigned(rig.url) == await unsigned(rig.url + "-unknown")
    for other_type in ("redis", "unknown"):
        assert await github.deliver(rig.url.replace("/github/", f"/{other_type}/"), event) == 404
    assert not rig.status_store.patches


async def test_a_delivery_that_is_not_stored_is_not_acknowledged(rig):
    github = await rig.start()
    event = github.event(github.queue())
    assert await github.deliver(rig.url.removesuffix("github") + "unreadable", event) == 503
    rig.status_store.failing = True
    assert await github.deliver(rig.url, event) == 503
