"""The connection of workers whose system could route by version, but is told not to."""

from poolkeeper.plan.result import Decisions, StatusUpdate, Wait
from poolkeeper.plan.view import Pool, Unknown, View


def connect_unversioned(view: View, pool: Pool) -> Decisions:
    """Store the connection for the pods once the operator has used it."""
    if pool.profile.is_routed or not pool.profile.connects_pods or pool.deleted_at:
        return
    if not isinstance(view.routing, Unknown):
        yield StatusUpdate({"connection": view.routing.connection})
    elif view.routing.cause:
        yield view.routing
    if pool.status.connection is None:
        yield Wait("Connecting", f"waiting for an answer from {pool.profile.system.title}")
