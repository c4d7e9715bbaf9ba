"""Whether the operator's ServiceAccount has the rights that it needs."""

import asyncio
from dataclasses import asdict, dataclass
from itertools import groupby

from poolkeeper.activities.cache.readers import read_pool, read_registry
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.discovery import discover
from poolkeeper.api.kinds import Json, Kind
from poolkeeper.cli.doctor import required_rights
from poolkeeper.cli.doctor.clusters import placed_in
from poolkeeper.cli.doctor.findings import Finding, Result
from poolkeeper.cli.doctor.required_rights import Right
from poolkeeper.cli.doctor.scope import Scope
from poolkeeper.plan.view import Unknown

_WHO_AM_I = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")
_MAY_IT = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
_MAY_I = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
_ACCOUNTS = "system:serviceaccount:"
_AT_ONCE = 16
_TARGETS_SHOWN = 6
_MENDS = {
    "pools": "check the chart's `namespaces` and `allowedKinds`, and `helm upgrade` it;"
    " a namespace that is being deleted loses its Roles",
    "registries": "add the Secret to the chart's `rbac.secretNames`",
    "GitHub runners": "set the chart's `rbac.createSecrets`",
    "remote clusters": "set the chart's `rbac.remoteClusters`, and restart the operator",
    "cordons": "set the chart's `rbac.watchNodes`, or idle workers will stay on cordoned nodes",
}


@dataclass(frozen=True)
class Account:
    name: str
    """NAMESPACE/NAME."""
    namespaces: tuple[str, ...]
    kinds: tuple[str, ...]

    @property
    def home(self) -> str:
        return self.name.partition("/")[0]

    @property
    def user(self) -> str:
        return _ACCOUNTS + self.name.replace("/", ":")


async def check_rights(scope: Scope) -> list[Finding]:
    caller = (await scope.client.create(_WHO_AM_I, None, {}))["status"]["userInfo"]["username"]
    findings = []
    for account in _accounts(scope, caller):
        subject, faults = f"Rights of {account.name}", []
        for purpose, needed in (await _needs(scope, account)).items():
            if lacking := await _lacking(scope.client, account, needed, caller):
                result: Result = "warning" if purpose == "cordons" else "failed"
                message = f"for {purpose}, it cannot {_describe(lacking)}"
                faults.append(Finding(result, subject, message, _MENDS[purpose]))
        findings += faults or [Finding("ok", subject, "it has all that it needs")]
    mend = "name it with --service-account NAMESPACE/NAME"
    return findings or [Finding("skipped", "Rights", "the operator's account is not known", mend)]


def _accounts(scope: Scope, caller: str) -> list[Account]:
    request = scope.request
    if scope.operators and not request.account:
        return [Account(o.account, o.namespaces, o.kinds) for o in scope.operators]
    # In the operator's own pod, where it may have no right to see its Deployment.
    own = request.operator_namespace and caller.startswith(
        f"{_ACCOUNTS}{request.operator_namespace}:"
    )
    name = request.account or (own and caller.removeprefix(_ACCOUNTS).replace(":", "/"))
    return [Account(name, scope.namespaces, request.kinds)] if name else []


async def _needs(scope: Scope, account: Account) -> dict[str, set[Right]]:
    """By purpose. A feature that nothing uses needs nothing."""

    def its(objects: list[Json]) -> list[Json]:
        watched = account.namespaces
        return [obj for obj in objects if not watched or obj["metadata"]["namespace"] in watched]

    served = (await discover(scope.client, account.kinds)).served
    assert not isinstance(served, Unknown)
    needed: dict[str, set[Right]] = {purpose: set() for purpose in _MENDS}
    for namespace in account.namespaces or ("",):
        needed["pools"] |= required_rights.for_pools(namespace, served.values())
    for registry in its(scope.registries):
        namespace, spec = registry["metadata"]["namespace"], read_registry(registry).spec
        webhook = spec.settings.webhook_secret
        for secret in filter(None, (spec.secret_name, webhook[0] if webhook else "")):
            needed["registries"] |= required_rights.for_secret(namespace, secret)
        if spec.system.runners:
            needed["GitHub runners"] |= required_rights.for_runners(namespace)
    pools = its(scope.pools)
    if any(read_pool(pool).spec.protects_busy for pool in pools):
        needed["cordons"] = required_rights.for_cordons()
    if placed_in(pools):
        home = scope.request.operator_namespace or account.home
        needed["remote clusters"] = required_rights.for_clusters(home)
    return needed


async def _lacking(
    client: KubeClient, account: Account, needed: set[Right], caller: str
) -> list[Right]:
    groups = ["system:authenticated", "system:serviceaccounts"]
    who = {"user": account.user, "groups": [*groups, f"system:serviceaccounts:{account.home}"]}
    kind, about = (_MAY_I, {}) if caller == account.user else (_MAY_IT, who)
    rights, lacking = sorted(needed), []
    for start in range(0, len(rights), _AT_ONCE):
        batch = rights[start : start + _AT_ONCE]
        questions = ({"spec": {"resourceAttributes": asdict(right), **about}} for right in batch)
        answers = await asyncio.gather(*(client.create(kind, None, q) for q in questions))
        lacking += [r for r, a in zip(batch, answers, strict=True) if not a["status"]["allowed"]]
    return lacking


def _describe(rights: list[Right]) -> str:
    parts = [
        f"{'/'.join(right.verb for right in group)} {target}"
        for target, group in groupby(rights, lambda right: right.target)
    ]
    more = len(parts) - _TARGETS_SHOWN
    return "; ".join(parts[:_TARGETS_SHOWN]) + (f"; and {more} more" if more > 0 else "")
