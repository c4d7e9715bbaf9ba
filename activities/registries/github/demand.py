"""Polls GitHub for queued jobs, and corrects what webhooks have reported."""

import asyncio
import logging
import math
import time
from datetime import UTC, datetime

from poolkeeper.activities.errors import CallError, ExternalError
from poolkeeper.activities.registries.drivers import StatusStore
from poolkeeper.activities.registries.github.api import Api
from poolkeeper.activities.registries.github.jobs import difference
from poolkeeper.activities.registries.github.rate_limit import RateLimit
from poolkeeper.activities.registries.github.replies import Job, JobPage, RunPage
from poolkeeper.activities.registries.github.scope import Level, Scope
from poolkeeper.api.systems.github import GitHubRegistry

log = logging.getLogger(__name__)

ROUND_SECONDS = 5.0
QUIET_ROUND_SECONDS = 30.0
"""The time between rounds if only webhooks are configured, and no job is known to wait."""
SECONDS_PER_CALL = 0.25
"""This stays well within GitHub's 900 reads a minute, which count even if nothing has changed."""
REFUSED_SECONDS = 30.0
"""How long a repository that GitHub refuses to show is not polled."""
OVERWRITE_ERROR_SECONDS = 300.0
"""How long this replica waits before it overwrites another replica's `demandError`."""

_SLOWEST_ROUND = 300.0
_REMEMBER_SECONDS = 3600
_MOST_REMEMBERED = 20
# A run has one status, whatever its jobs have. In this order, a run that advances is not missed.
# A job that a concurrency group holds back can make its run "pending", beside queued jobs.
_RUN_STATUSES = ("pending", "waiting", "queued", "in_progress")


class DemandPoller:
    def __init__(
        self, spec: GitHubRegistry, api: Api, rate_limit: RateLimit, status: StatusStore
    ) -> None:
        self._spec, self._api, self._rate_limit, self._status = spec, api, rate_limit, status
        self._scope = scope = Scope.of(spec)
        self._named = set(map(scope.qualify, spec.poll.repositories if spec.poll else ()))
        if spec.webhook and scope.level is Level.REPOSITORY:
            self._named.add(scope.name)
        self._recent: dict[str, float] = {}
        self._refused: dict[str, tuple[float, str]] = {}
        self._reported: str | None = None
        self._reported_at = -math.inf

    async def follow(self) -> None:
        rate_limit = self._rate_limit
        while True:
            calls, charged = rate_limit.calls, rate_limit.charged
            try:
                await self._report(await self._poll_all())
            except CallError as error:
                log.warning("Cannot record the queued jobs of %s: %s", self._scope.name, error)
            by_minute = (rate_limit.calls - calls) * SECONDS_PER_CALL
            # Polling for demand may use a quarter of the hour's remaining calls.
            by_hour = (rate_limit.charged - charged) * 4 * rate_limit.spacing
            await self._wait(min(max(by_minute, by_hour), _SLOWEST_ROUND))

    async def _wait(self, at_least: float) -> None:
        start = time.monotonic()
        while True:
            await asyncio.sleep(ROUND_SECONDS / 20)
            is_active = self._note_waiting() or self._spec.poll
            usual = ROUND_SECONDS if is_active else QUIET_ROUND_SECONDS
            if time.monotonic() - start >= max(usual, at_least):
                return

    def _note_waiting(self) -> set[str]:
        """Return and remember the repositories with queued jobs: their next webhook may be lost."""
        waiting = {job.repository for job in self._status.read().queued_jobs.values()}
        if self._spec.webhook:
            now = time.monotonic()
            recent = self._recent | dict.fromkeys(waiting, now)
            latest = sorted(recent.items(), key=lambda item: -item[1])[:_MOST_REMEMBERED]
            self._recent = {name: at for name, at in latest if now - at < _REMEMBER_SECONDS}
        return waiting

    async def _poll_all(self) -> str | None:
        """Poll every repository, and return the first problem."""
        needed = {name.lower() for name in self._named | self._note_waiting()}
        now = time.monotonic()
        self._refused = {name: entry for name, entry in self._refused.items() if entry[0] > now}
        problems = []
        for repository in sorted(needed | {name.lower() for name in self._recent}):
            try:
                problem = await self._poll_repository(repository)
            except ExternalError as error:
                if error.reason in ("RateLimited", "RegistryUnreachable"):
                    return str(error)
                problem = str(error)
                if error.reason != "RegistryFailing":
                    self._refused[repository] = (time.monotonic() + REFUSED_SECONDS, problem)
            if problem and repository in needed:
                problems.append(problem)
        # Jobs that cannot be checked still expire.
        await self._write("", [], set())
        return problems[0] if problems else None

    async def _poll_repository(self, repository: str) -> str | None:
        if "/" not in repository:
            return f"poll.repositories must give {repository} as OWNER/NAME for an enterprise"
        if not self._scope.may_hold(repository):
            return f"the runners of {self._scope.name} cannot take the jobs of {repository}"
        if repository in self._refused:
            return self._refused[repository][1]

        path, purpose = f"repos/{repository}/actions", f"show the jobs of {repository}"
        known = self._status.read().queued_jobs
        before = {key for key, job in known.items() if job.repository.lower() == repository}
        jobs = await self._active_jobs(path, purpose)
        started = {key for key in before if key in jobs and not jobs[key].queued}
        for key in sorted(before - jobs.keys()):
            # Listings lag and skip jobs. The repository was just listed, so a 404 means deleted.
            job = key.isdecimal() and await self._api.get(f"{path}/jobs/{key}", Job, purpose)
            if not (job and job.queued):
                started.add(key)
        # A job that has meanwhile left the status has started since it was listed.
        new = [job for key, job in jobs.items() if job.queued and key not in before]
        await self._write(repository, new, started)
        return None

    async def _active_jobs(self, path: str, purpose: str) -> dict[str, Job]:
        runs: set[int] = set()
        for status in _RUN_STATUSES:
            listed = await self._api.pages(f"{path}/runs", RunPage, purpose, status=status)
            runs |= {run.id for page in listed for run in page.workflow_runs}
        jobs: dict[str, Job] = {}
        for run in sorted(runs):
            try:
                pages = await self._api.pages(f"{path}/runs/{run}/jobs", JobPage, purpose)
            except ExternalError as error:
                if error.reason == "Refused":
                    continue  # The run has just been deleted.
                raise
            jobs |= {str(job.id): job for page in pages for job in page.jobs}
        return jobs

    async def _write(self, repository: str, queued: list[Job], started: set[str]) -> None:
        known = self._status.read().queued_jobs
        if patch := difference(known, repository, queued, started, datetime.now(UTC)):
            await self._status.write({"queuedJobs": patch})

    async def _report(self, problem: str | None) -> None:
        """Write a new problem at once, but wait before overwriting another replica's answer."""
        now = time.monotonic()
        if self._status.read().demand_error != problem:
            if problem == self._reported and now - self._reported_at < OVERWRITE_ERROR_SECONDS:
                return
            await self._status.write({"demandError": problem})
        self._reported, self._reported_at = problem, now
