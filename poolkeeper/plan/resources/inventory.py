"""Listing the objects that a pool should have."""

from poolkeeper.api.kinds import CONTROLLER_REVISION, DEPLOYMENT
from poolkeeper.api.names import LOCAL
from poolkeeper.api.pool import Resource
from poolkeeper.plan.desired import DesiredState
from poolkeeper.plan.resources import render
from poolkeeper.plan.resources.apply import Inventory, existing
from poolkeeper.plan.resources.entries import (
    Site,
    is_pool_scaler,
    is_version_scaler,
    render_resource,
)
from poolkeeper.plan.resources.pod_template import SpecError
from poolkeeper.plan.result import Plan
from poolkeeper.plan.rollout.versions import Versions
from poolkeeper.plan.steps import object_key
from poolkeeper.plan.view import Pool, Unknown, View
from poolkeeper.plan.workloads.base import Sizing


def take_inventory(
    plan: Plan, view: View, pool: Pool, versions: Versions, layout: DesiredState
) -> Inventory:
    ref, inventory = view.ref, Inventory()
    for cluster in sorted({LOCAL, *layout.clusters}):
        inventory.add(render.parent(ref, cluster, routed=pool.profile.is_routed, home=view.home))
    for cluster in sorted(
        layout.clusters if pool.spec.protects_busy and not pool.profile.is_routed else ()
    ):
        inventory.add(render.busy_budget(ref, cluster))

    running = {order.version for order in layout.orders}
    ordered = {(order.cluster, order.version) for order in layout.orders}
    ended = {(o.cluster, o.version) for o in layout.orders if layout.workload.has_ended(o)}
    remembered = running | {row.name for row in layout.versions}
    if not pool.deleted_at:
        templates = {versions.target or "": pool.spec.template, **versions.templates}
        for version in sorted(v for v in {*remembered, versions.target} if v and v in templates):
            inventory.add(
                render.revision(ref, version, templates[version], one_shot=pool.spec.is_one_shot)
            )
    for order in layout.orders:
        template = versions.templates.get(order.version)
        if manifest := template and layout.workload.render(ref, order, template):
            inventory.add(manifest)

    current = pool.status.current_version if pool.status.current_version in running else None
    named = current or layout.leading or versions.target
    complete = _add_resources(plan, view, pool, named, layout, inventory)
    for cluster, kind, found in existing(view):
        # A running version keeps its pods even if its template is lost. And a broken entry no
        # longer says which object was its own, so until it is mended none is pruned.
        if kind == CONTROLLER_REVISION:
            spared = found.version in remembered
        else:
            runs_it = kind == DEPLOYMENT and found.name == ref.object_name(found.version)
            if runs_it and (cluster, found.version) in ended:
                continue
            spared = (runs_it or not complete) and (
                not found.version or (cluster, found.version) in ordered
            )
        if view.clusters[cluster].unsynced or (spared and cluster in {LOCAL, *layout.clusters}):
            inventory.spared.add(object_key(cluster, kind, found.name))
    return inventory


def _add_resources(
    plan: Plan,
    view: View,
    pool: Pool,
    named: str | None,
    layout: DesiredState,
    inventory: Inventory,
) -> bool:
    """Returns whether every entry could be rendered."""
    if named is None or (pool.profile.is_routed and layout.connection is None):
        return False
    complete, ended = True, pool.deleted_at and not layout.orders
    for entry in pool.spec.resources:
        if entry.scope == "Pool":
            # A scaler of the pool itself belongs beside the pool, wherever the workers are.
            clusters = {LOCAL} if is_pool_scaler(entry) and not ended else layout.clusters
            sites = [Site(view.ref, name, named, layout.connection) for name in sorted(clusters)]
        else:
            sites = [
                Site(
                    view.ref, o.cluster, o.version, layout.connection, o.sizing is not Sizing.SCALED
                )
                for o in layout.orders
                if o.size or not (pool.profile.is_routed and is_version_scaler(entry))
            ]
        for site in sites:
            complete &= _add_resource(plan, view, entry, site, inventory)
    return complete


def _add_resource(
    plan: Plan, view: View, entry: Resource, site: Site, inventory: Inventory
) -> bool:
    try:
        manifest = render_resource(entry, site, view.clusters[site.cluster].catalog)
    except SpecError as error:
        plan.fault(
            error.reason,
            str(error) if site.cluster == LOCAL else f"cluster {site.cluster}: {error}",
        )
        return False
    if isinstance(manifest, Unknown):
        plan.cannot_see(manifest)
        return False
    if manifest.key in inventory:
        plan.fault(
            "InvalidSpec",
            f"spec.resources[{entry.name}]: the pool already has a {manifest.kind.name}"
            f" called {manifest.name}; give it another name",
        )
        return False
    inventory.add(manifest)
    return True
