"""Listing the objects that a pool should have."""

from poolkeeper.api.kinds import CONTROLLER_REVISION, DEPLOYMENT
from poolkeeper.api.pool import Resource
from poolkeeper.plan import render
from poolkeeper.plan.inventory import Inventory, existing
from poolkeeper.plan.plan import Plan
from poolkeeper.plan.resources import Site, render_resource
from poolkeeper.plan.rollout import Versions
from poolkeeper.plan.steps import object_key
from poolkeeper.plan.template import SpecError
from poolkeeper.plan.view import Pool, Unknown, View
from poolkeeper.plan.workload import Order, Workload


def take_inventory(
    plan: Plan, view: View, pool: Pool, versions: Versions, orders: list[Order], workload: Workload
) -> Inventory:
    ref, inventory = view.ref, Inventory()
    for cluster in sorted(view.clusters):
        inventory.add(render.anchor(ref, cluster))

    templates = dict(versions.templates)
    running = {order.version for order in orders}
    if not pool.deleted_at:
        if versions.target is not None:
            templates.setdefault(versions.target, pool.spec.template)
        for version in sorted(templates.keys() & {*running, versions.target}):
            inventory.add(render.revision(ref, version, templates[version]))
    for order in orders:
        if order.version in versions.templates:
            inventory.add(workload.render(ref, order, templates[order.version]))

    complete = _add_resources(plan, view, pool, versions, orders, inventory)
    for cluster, kind, found in existing(view):
        # A running version keeps its pods even if its template is lost. And a broken entry no
        # longer says which object was its own, so until it is mended none is pruned.
        ours = kind in (DEPLOYMENT, CONTROLLER_REVISION) and found.name == ref.object_name(
            found.version
        )
        if (ours or not complete) and (found.version in running or not found.version):
            inventory.spared.add(object_key(cluster, kind, found.name))
    return inventory


def _add_resources(
    plan: Plan,
    view: View,
    pool: Pool,
    versions: Versions,
    orders: list[Order],
    inventory: Inventory,
) -> bool:
    """Returns whether every entry could be rendered."""
    named = versions.leading or versions.target
    if named is None:
        return False
    sites = {
        "Pool": [Site(view.ref, cluster, named) for cluster in sorted(view.clusters)],
        "Version": [Site(view.ref, order.cluster, order.version) for order in orders],
    }
    outcomes = [
        _add_resource(plan, view, entry, site, inventory)
        for entry in pool.spec.resources
        for site in sites[entry.scope]
    ]
    return all(outcomes)


def _add_resource(
    plan: Plan, view: View, entry: Resource, site: Site, inventory: Inventory
) -> bool:
    try:
        manifest = render_resource(entry, site, view.clusters[site.cluster].catalog)
    except SpecError as error:
        plan.fault(error.reason, str(error))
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
