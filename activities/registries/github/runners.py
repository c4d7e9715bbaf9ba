"""A registry's just-in-time runners."""

from collections.abc import Sequence

from poolkeeper.activities.registries.backend import Access, Board, RegistryError, Roll, Verdict
from poolkeeper.activities.registries.github.api import Api, refusal
from poolkeeper.activities.registries.github.budget import Budget
from poolkeeper.activities.registries.github.credentials import identity, trust
from poolkeeper.activities.registries.github.demand import Demand
from poolkeeper.activities.registries.github.ownership import owner, ownership_label, runner_name
from poolkeeper.activities.registries.github.replies import GroupPage, Registration, Runner
from poolkeeper.activities.registries.github.roster import Roster
from poolkeeper.activities.registries.github.scope import Level, Scope
from poolkeeper.activities.registries.github.shared import Shared
from poolkeeper.activities.registries.github.transport import Transport
from poolkeeper.api.names import PoolRef
from poolkeeper.api.systems.github import GitHubRegistry
from poolkeeper.api.worker import WorkerState
from poolkeeper.plan.view import Record, WorkerInfo

_PACE = (2.0, 30.0)
_SLOWEST_PACE = 120.0
_DEFAULT_GROUP = 1


class GitHubRunners:
    """A `RunnerBackend`."""

    def __init__(self, access: Access, board: Board) -> None:
        assert isinstance(access.spec.settings, GitHubRegistry)
        self._access = access
        self._spec = access.spec.settings
        self._board = board
        self._scope = scope = Scope.of(self._spec)
        self._budget = Budget(board)
        transport = Transport(scope.api, trust(access.secret), self._budget)
        self._api = Api(scope.api, identity(access.secret), transport)
        self._roster = Roster(self._api, scope, self._owner)
        self._groups = Shared(self._list_groups, keep_seconds=10)
        self.pace: tuple[float, float] = _PACE

    async def close(self) -> None:
        await self._roster.close()
        await self._groups.close()
        await self._api.close()

    async def read(self, pool: str | None = None) -> Roll:
        """Another process's writes may take `roster.FRESH_SECONDS` to show."""
        await self._budget.check()
        roll: Roll = {}
        for runner in await self._roster.read():
            if (owned := self._owner(runner)) and pool in (None, owned[0]):
                roll.setdefault(owned[0], {})[owned[1]] = self._record(owned[1], runner)
        # Listings may have a quarter of what is left, and no more than five pages a second.
        per_page = max(4 * self._budget.spacing, 0.2)
        affordable = min(self._roster.pages * per_page, _SLOWEST_PACE)
        self.pace = (max(_PACE[0], affordable), max(_PACE[1], affordable))
        return roll

    async def enrol(
        self, ref: PoolRef, worker: str, labels: Sequence[str], group: str | None
    ) -> tuple[Record, str]:
        name = runner_name(ref, worker)
        # GitHub ignores case in labels.
        distinct = {label.lower(): label for label in (*labels, ownership_label(ref))}
        request = {
            "name": name,
            "runner_group_id": await self._group_id(group),
            "labels": list(distinct.values()),
        }
        path = f"{self._scope.actions}/runners/generate-jitconfig"
        reply = await self._api.call("POST", path, request)
        if reply.status == 409:
            # The reply to an earlier call was lost, and with it the only copy of the config.
            stray = await self._roster.by_name(name)
            if stray and (stray.online or await self._delete(stray) is Verdict.BUSY):
                raise RegistryError("Overtaken", f"runner {name} is already running")
            reply = await self._api.call("POST", path, request)
        if reply.status != 201:
            self._groups.expire()
            raise refusal(reply.status, f"register a runner with {self._scope.name}")
        registration = reply.parse(Registration)
        self._roster.put(registration.runner)
        return self._record(worker, registration.runner), registration.encoded_jit_config

    async def remove(self, ref: PoolRef, worker: str, runner_id: str | None) -> Verdict:
        name = runner_name(ref, worker)
        known = await self._roster.recall(name, runner_id)
        if known and (verdict := await self._delete(known)) is not Verdict.ABSENT:
            return verdict
        # Credentials that have lost their access get a 404 too. Only a listing proves absence.
        listed = await self._roster.by_name(name)
        verdict = await self._delete(listed) if listed else Verdict.ABSENT
        if known and verdict is not Verdict.BUSY:
            self._roster.drop(known.id)
        return verdict

    async def follow_demand(self) -> None:
        """Keep the Board's queued jobs true, until cancelled."""
        await Demand(self._spec, self._scope, self._api, self._budget, self._board).follow()

    async def _delete(self, runner: Runner) -> Verdict:
        reply = await self._api.call("DELETE", f"{self._scope.actions}/runners/{runner.id}")
        if reply.status == 204:
            self._roster.drop(runner.id)
            return Verdict.IDLE
        if reply.status == 422:
            self._roster.put(runner.model_copy(update={"busy": True}))
            return Verdict.BUSY
        if reply.status == 404:
            return Verdict.ABSENT
        raise refusal(reply.status, f"delete a runner of {self._scope.name}")

    async def _group_id(self, group: str | None) -> int:
        if group is None:
            return _DEFAULT_GROUP
        if self._scope.level is Level.REPOSITORY:
            raise RegistryError(
                "Refused",
                f"{self._scope.name} is a repository, which has no runner groups; "
                "remove runner.group, or use an organisation's registry",
            )
        if (found := (await self._groups.get()).get(group.lower())) is None:
            raise RegistryError("Refused", f"{self._scope.name} has no runner group {group!r}")
        return found

    async def _list_groups(self) -> dict[str, int]:
        purpose = f"list the runner groups of {self._scope.name}"
        pages = await self._api.pages(f"{self._scope.actions}/runner-groups", GroupPage, purpose)
        return {group.name.lower(): group.id for page in pages for group in page.runner_groups}

    def _owner(self, runner: Runner) -> tuple[str, str] | None:
        return owner(runner, self._access.installation, self._access.namespace)

    def _record(self, worker: str, runner: Runner) -> Record:
        listing = WorkerInfo(
            version="",
            cluster="",
            pod_name=runner.name,
            node="",
            address="",
            capacity=None,
            state=WorkerState.ACTIVE if runner.online else WorkerState.UNREADY,
            exits=0,
        )
        return Record(
            name=worker,
            uid=str(runner.id),
            info=listing,
            busy=runner.busy,
            registry=self._access.name,
        )
