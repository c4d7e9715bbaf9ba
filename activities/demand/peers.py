"""Finds the other pools that scale by the same queues or CI jobs as a pool."""

from dataclasses import replace

from poolkeeper.activities.cache.collection import Collection
from poolkeeper.activities.cache.registries import RegistryCaches
from poolkeeper.plan.autoscale.demand import Peer
from poolkeeper.plan.autoscale.peers import peer_of, shares_demand
from poolkeeper.plan.view import Pool, Unknown, View


def find_peers(view: View, pools: Collection[Pool], registries: RegistryCaches) -> tuple[Peer, ...]:
    """Only pools that name the same WorkerRegistry, and belong to this installation, are found."""
    pool, namespace = view.pool, view.ref.namespace
    own = peer_of(pool, view.records) if isinstance(pool, Pool) else None
    if not (isinstance(pool, Pool) and own and (own.queues or own.labels)):
        return ()
    registry, peers = registries.current.get((namespace, pool.registry_name)), []
    for other in pools.in_namespace(namespace):
        policy = other.spec.autoscale
        may_share = policy and (own.labels or not own.queues.isdisjoint(policy.queues))
        if not may_share or other.registry_name != pool.registry_name:
            continue
        ref = replace(view.ref, name=other.name)
        peer = peer_of(other, registry.cached(ref) if registry else Unknown())
        if (
            peer
            and other.status.workflow_id in (None, ref.workflow_id)
            and shares_demand(own, peer)
        ):
            peers.append(peer)
    return tuple(sorted(peers, key=lambda peer: peer.name))
