"""A cache of Poolkeeper's runners, filled by one listing that all callers share."""

import asyncio
import time
from collections.abc import Callable

from async_lru import alru_cache

from poolkeeper.activities.registries.github.api import Api
from poolkeeper.activities.registries.github.replies import Runner, RunnerPage
from poolkeeper.activities.registries.github.scope import Scope
from poolkeeper.activities.registries.github.transport import CONCURRENCY

FRESH_SECONDS = 1.0
_MOST_PASSES = 3
# GitHub's listings may be a minute old.
_LAG_SECONDS = 120


class RunnerCache:
    def __init__(self, api: Api, scope: Scope, is_owned: Callable[[Runner], object]) -> None:
        self._api = api
        self._path = f"{scope.actions}/runners"
        self._purpose = f"list the runners of {scope.name}"
        self._is_owned = is_owned
        self._runners: dict[int, Runner] = {}
        self._deleted: dict[int, float] = {}
        self._listing = alru_cache(ttl=FRESH_SECONDS)(self._refresh)
        self.pages = 1

    async def read(self) -> list[Runner]:
        await self._listing()
        return list(self._runners.values())

    async def find(self, name: str, runner_id: str | None) -> Runner | None:
        """Find a runner in the cache, or else by an ID, which counts only if the name agrees."""
        runner = next((r for r in self._runners.values() if r.name == name), None)
        number = int(runner_id) if runner_id and runner_id.isdecimal() else None
        if runner is None and number is not None and number not in self._deleted:
            runner = await self._get(number)
        return runner if runner and runner.name == name else None

    async def by_name(self, name: str) -> Runner | None:
        pages = await self._api.pages(self._path, RunnerPage, self._purpose, name=name)
        runners = (runner for page in pages for runner in page.runners)
        return next((r for r in runners if r.name == name), None)

    def put(self, runner: Runner) -> None:
        self._deleted.pop(runner.id, None)
        self._runners[runner.id] = runner

    def drop(self, runner_id: int) -> None:
        self._runners.pop(runner_id, None)
        self._deleted[runner_id] = time.monotonic()

    async def _refresh(self) -> None:
        started, before = time.monotonic(), set(self._runners)
        oldest = started - _LAG_SECONDS
        self._deleted = {id_: at for id_, at in self._deleted.items() if at > oldest}
        found = await self._list()
        # A listing can skip a runner, since its pages are numbered, or lag behind a deletion.
        uncertain = sorted((before - found.keys()) | (found.keys() & self._deleted.keys()))
        for start in range(0, len(uncertain), CONCURRENCY):
            batch = uncertain[start : start + CONCURRENCY]
            answers = await asyncio.gather(*map(self._get, batch), return_exceptions=True)
            for runner_id, answer in zip(batch, answers, strict=True):
                if isinstance(answer, BaseException):
                    raise answer
                if answer:
                    found[runner_id] = answer
                else:
                    self.drop(runner_id)
        for runner in found.values():
            if not self._is_owned(runner):
                self._runners.pop(runner.id, None)
            elif self._deleted.get(runner.id, 0) < started:
                self.put(runner)

    async def _list(self) -> dict[int, Runner]:
        """List all runners, whoever owns them. Start again if the total changes meanwhile."""
        found: dict[int, Runner] = {}
        for _ in range(_MOST_PASSES):
            pages = await self._api.pages(self._path, RunnerPage, self._purpose)
            self.pages = len(pages)
            listed = {runner.id: runner for page in pages for runner in page.runners}
            found |= listed
            if all(page.total_count == len(listed) for page in pages):
                return listed
        return found

    async def _get(self, runner_id: int) -> Runner | None:
        return await self._api.get(f"{self._path}/{runner_id}", Runner, self._purpose)
