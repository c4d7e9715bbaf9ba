"""Finding the registry that a webhook is addressed to."""

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.cache.store import EVERY_POOL
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.activities.registries.github.inbox import Inbox
from poolkeeper.api.names import PoolRef
from poolkeeper.api.systems.github import GITHUB_WEBHOOK_SECRET, GitHubRegistry
from poolkeeper.plan.view import Unknown


async def find_inbox(world: Cache, namespace: str, name: str) -> Inbox | None:
    """From the cache, so that a stranger's requests cost the API server nothing."""
    if not world.registries.covers(namespace):
        return None
    scope = PoolRef(world.installation, namespace, EVERY_POOL)
    if isinstance(registries := world.registries.cached(scope), Unknown):
        raise KubeError(0, "the registries cannot be seen")
    github = registries[name].spec.settings if name in registries else None
    if not isinstance(github, GitHubRegistry) or github.webhook is None:
        return None
    secret_name = github.webhook.secret_ref.name
    if (secret := world.secrets.cached(scope, secret_name)) == Unknown():
        secret = await world.secrets.live(scope, secret_name)  # Its watch is only just opening.
    if isinstance(secret, Unknown):
        raise KubeError(0, secret.cause)
    if secret is None or GITHUB_WEBHOOK_SECRET not in secret.keys:
        return None
    return Inbox(github, secret.data[GITHUB_WEBHOOK_SECRET], world.rosters.board(namespace, name))
