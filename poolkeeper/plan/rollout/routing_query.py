"""What a pool needs to know from its router, and whether to believe the answer."""

from poolkeeper.api import keys
from poolkeeper.api.connection import Connection
from poolkeeper.api.names import PoolRef, digest
from poolkeeper.api.systems.base import CA_CERT, CLIENT_CERT, CLIENT_KEY
from poolkeeper.api.systems.temporal import API_KEY, TemporalRegistry
from poolkeeper.plan.result import Plan
from poolkeeper.plan.rollout.state_machine import gate_key
from poolkeeper.plan.rollout.versions import accepted_version
from poolkeeper.plan.routing import RoutingQuery, RoutingState
from poolkeeper.plan.view import Pool, Unknown, View


def routing_query(view: View, pool: Pool) -> RoutingQuery | Unknown:
    connection, revisions = connection_of(view, pool), view.revisions
    if isinstance(connection, Unknown):
        return connection
    if isinstance(revisions, Unknown):
        return revisions
    status, policy = pool.status, pool.spec.rollout
    rollout = status.rollout
    target = None if pool.deleted_at else accepted_version(pool, revisions)
    gates = [policy.gate, *(step.gate for step in policy.steps or ()), None]
    at_gate = (
        rollout is not None
        and rollout.version == target
        and gates[min(rollout.step, len(gates) - 1)] is not None
        and not (rollout.gate_passed or rollout.failure)
        and pool.requests.get(keys.ABORT) != rollout.version
    )
    served = {row.name for row in status.versions if row.has_served}
    returning = target in served and target != status.current_version
    begun = bool(rollout and rollout.version == target and (rollout.step or rollout.reached_at))
    all_gates = f"{view.ref.workflow_id}/gate/"
    degraded = status.condition("Degraded")
    recorded = [
        [(row.name, row.state, str(row.drained_at)) for row in status.versions],
        [status.current_version, status.manager_identity, rollout and rollout.percent],
        degraded and degraded.reason,
    ]
    return RoutingQuery(
        connection=connection,
        versions=tuple(sorted({*revisions, *(row.name for row in status.versions)})),
        target=target,
        gate_id=f"{all_gates}{gate_key(rollout)}/" if rollout and at_gate else None,
        all_gates=all_gates,
        wants_pollers=policy.strategy == "Progressive",
        wants_last_poll=returning and not begun,
        stamp=digest(recorded),
    )


def deployment_name(ref: PoolRef, pool: Pool) -> str:
    named = pool.spec.temporal and pool.spec.temporal.deployment_name
    return named or f"{ref.namespace}/{ref.name}"


def connection_of(view: View, pool: Pool) -> Connection | Unknown:
    """As the registry has it now."""
    if isinstance(registry := view.registry, Unknown):
        return registry
    if not isinstance(temporal := registry.spec.settings, TemporalRegistry):
        return Unknown(f"WorkerRegistry {registry.name} is no longer Temporal", "RegistryMoved")
    keys = _secret_keys(view, temporal.secret_ref.name) if temporal.secret_ref else []
    if isinstance(keys, Unknown):
        return keys
    return Connection(
        address=temporal.address,
        namespace=temporal.namespace,
        deployment_name=deployment_name(view.ref, pool),
        tls=bool(temporal.secret_ref or temporal.tls),
        server_name=temporal.tls.server_name if temporal.tls else None,
        secret_name=temporal.secret_ref.name if temporal.secret_ref else None,
        secret_keys=keys,
    )


def _secret_keys(view: View, name: str) -> list[str] | Unknown:
    secret = view.secrets.get(name, Unknown())
    if isinstance(secret, Unknown):
        return secret
    if secret is None:
        return Unknown(f"there is no Secret {name} in this namespace", "SecretNotFound")
    keys = secret.keys & set(TemporalRegistry.secret_keys)
    if not keys or (CLIENT_CERT in keys) != (CLIENT_KEY in keys):
        needs = f"{API_KEY}, {CA_CERT}, or both {CLIENT_CERT} and {CLIENT_KEY}"
        return Unknown(f"Secret {name} must have {needs}", "SecretInvalid")
    return sorted(keys)


def trusted_routing(plan: Plan, view: View, pool: Pool) -> RoutingState | None:
    routing = view.routing
    if isinstance(routing, RoutingState) and _has_strayed(pool, routing):
        where = pool.status.connection
        assert where is not None
        routing = Unknown(
            f"the pool's versions are in {_place(where)}, and not in {_place(routing.connection)};"
            " restore the registry and spec.temporal, or make a new pool",
            "RegistryMoved",
        )
    if isinstance(routing, Unknown):
        plan.cannot_see(routing)
        return None
    return routing


def _has_strayed(pool: Pool, routing: RoutingState) -> bool:
    """Whether the registry now leads somewhere else, whose "not found" would mean nothing."""
    before, now = pool.status.connection, routing.connection
    served = {row.name for row in pool.status.versions if row.has_served}
    if before is None or not served:
        return False
    if (before.namespace, before.deployment_name) != (now.namespace, now.deployment_name):
        return True
    return before.address != now.address and not served & routing.versions.keys()


def _place(connection: Connection) -> str:
    return f"{connection.deployment_name} of {connection.namespace} at {connection.address}"
