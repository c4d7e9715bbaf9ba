"""Finds queued jobs by asking GitHub, and corrects what webhooks have said."""

import asyncio
import logging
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
"""With webhooks alone, and no job known to wait."""
SECONDS_PER_CALL = 0.25
"""Keeps well within GitHub's 900 reads a minute, which count even if nothing has changed."""
REFUSED_SECONDS = 30.0
"""How long a repository that GitHub refuses to show is left alone."""
DISPUTE_SECONDS = 300.0
"""How long another replica's word on `demandError` stands against ours."""

_SLOWEST_ROUND = 300.0
_REMEMBER_SECONDS = 3600
_MOST_REMEMBERED = 20
# A run has one status, whatever its jobs have. In this order, one that moves on is still met.
_RUN_STATUSES = ("waiting", "queued", "in_progress")


class Demand:
    def __init__(
        self,
        spec: GitHubRegistry,
        scope: Scope,
        api: Api,
        rate_limit: RateLimit,
        status_store: StatusStore,
    ) -> None:
        self._spec = spec
        self._scope = scope
        self._api = api
        self._rate_limit = rate_limit
        self._status = status_store
        self._named = (
            {scope.qualify(name) for name in spec.poll.repositories} if spec.poll else set()
        )
        if spec.webhook and scope.level is Level.REPOSITORY:
            self._named.add(scope.name)
        self._heard: dict[str, float] = {}
        self._refused: dict[str, tuple[float, str]] = {}
        self._said: tuple[str | None, float] | None = None

    async def follow(self) -> None:
        rate_limit = self._rate_limit
        while True:
            calls, charged = rate_limit.calls, rate_limit.charged
            try:
                await self._report(await self._round())
            except CallError as error:
                log.warning("Cannot record the queued jobs of %s: %s", self._scope.name, error)
            by_minute = (rate_limit.calls - calls) * SECONDS_PER_CALL
            # Demand may have a quarter of what is left of the hour's calls.
            by_hour = (rate_limit.charged - charged) * 4 * rate_limit.spacing
            await self._wait(min(max(by_minute, by_hour), _SLOWEST_ROUND))

    async def _wait(self, at_least: float) -> None:
        start = time.monotonic()
        while True:
            await asyncio.sleep(ROUND_SECONDS / 20)
            awaited = self._listen() or self._spec.poll
            usual = ROUND_SECONDS if awaited else QUIET_ROUND_SECONDS
            if time.monotonic() - start >= max(usual, at_least):
                return

    def _listen(self) -> set[str]:
        """The repositories with jobs on the Board. Their next `queued` webhook may be lost."""
        waiting = {job.repository for job in self._status.read().queued_jobs.values()}
        if self._spec.webhook:
            now = time.monotonic()
            heard = self._heard | dict.fromkeys(waiting, now)
            latest = sorted(heard.items(), key=lambda item: -item[1])[:_MOST_REMEMBERED]
            self._heard = {name: at for name, at in latest if now - at < _REMEMBER_SECONDS}
        return waiting

    async def _round(self) -> str | None:
        """Look at every repository, and return the first fault."""
        needed = {name.lower() for name in self._named | self._listen()}
        now = time.monotonic()
        self._refused = {name: entry for name, entry in self._refused.items() if entry[0] > now}
        faults = []
        for repository in sorted(needed | {name.lower() for name in self._heard}):
            try:
                fault = await self._visit(repository)
            except ExternalError as error:
                if error.reason in ("RateLimited", "RegistryUnreachable"):
                    return str(error)
                fault = str(error)
                if error.reason != "RegistryFailing":
                    self._refused[repository] = (time.monotonic() + REFUSED_SECONDS, fault)
            if fault and repository in needed:
                faults.append(fault)
        # Jobs that cannot be checked still expire.
        await self._write("", [], set())
        return faults[0] if faults else None

    async def _visit(self, repository: str) -> str | None:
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
            # Listings lag and skip. As the repository was just listed, a 404 means deleted.
            job = key.isdecimal() and await self._api.get(f"{path}/jobs/{key}", Job, purpose)
            if not (job and job.queued):
                started.add(key)
        # One that has left the Board meanwhile has started since it was listed.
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

    async def _report(self, fault: str | None) -> None:
        """Write news at once. If another replica then says otherwise, let that stand a while."""
        now = time.monotonic()
        if self._status.read().demand_error != fault:
            if self._said and self._said[0] == fault and now - self._said[1] < DISPUTE_SECONDS:
                return
            await self._status.write({"demandError": fault})
        self._said = (fault, now)
