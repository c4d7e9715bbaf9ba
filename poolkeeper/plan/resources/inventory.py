"""Listing the objects that a pool should have."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial

from poolkeeper.api.kinds import CONTROLLER_REVISION, DEPLOYMENT, Kind
from poolkeeper.api.names import LOCAL, digest
from poolkeeper.api.pool import Resource
from poolkeeper.plan.desired import DesiredState, Sizing
from poolkeeper.plan.resources import entries, render
from poolkeeper.plan.resources.entries import RenderContext
from poolkeeper.plan.resources.limits import beyond_status_limit
from poolkeeper.plan.resources.pod_template import SpecError
from poolkeeper.plan.result import Problem
from poolkeeper.plan.rollout.versions import Versions
from poolkeeper.plan.steps import Manifest, object_key
from poolkeeper.plan.view import Pool, Rendered, Revision, Unknown, View
from poolkeeper.plan.workloads.base import Workload


@dataclass(frozen=True)
class Inventory:
    manifests: Mapping[str, Manifest] = field(default_factory=dict)
    spared: Set[str] = frozenset()
    """The keys of objects that cannot be rendered now, and must not be pruned."""
    problems: Sequence[Problem | Unknown] = ()

    def __contains__(self, key: str) -> bool:
        return key in self.manifests or key in self.spared


def list_objects(
    view: View, pool: Pool, versions: Versions, desired: DesiredState, workload: Workload
) -> Inventory:
    manifests = {m.key: m for m in _built_in(view, pool, versions, desired, workload)}
    running = {version.version for version in desired.versions}
    current = pool.status.current_version if pool.status.current_version in running else None
    pool_version = current or desired.leading or versions.target
    awaits_connection = pool.profile.connects_pods and pool.status.connection is None

    problems: list[Problem | Unknown] = []
    for entry in pool.spec.resources if pool_version and not awaits_connection else ():
        for place in _contexts(view, pool, entry, pool_version or "", desired):
            context = replace(place, exists=partial(_exists, view, pool, place.cluster))
            if isinstance(result := _render(view, entry, context, manifests), Manifest):
                manifests[result.key] = result
            else:
                problems.append(result)

    is_complete = pool_version is not None and not (awaits_connection or problems)
    untracked, too_many = beyond_status_limit(pool, list(manifests))
    return Inventory(
        {key: manifest for key, manifest in manifests.items() if key not in untracked},
        {*untracked, *_spared(view, pool, versions, desired, workload, is_complete)},
        [*problems, *too_many],
    )


def _built_in(
    view: View, pool: Pool, versions: Versions, desired: DesiredState, workload: Workload
) -> Iterator[Manifest]:
    ref = view.ref
    for cluster in sorted({LOCAL, *desired.clusters}):
        yield render.parent(ref, cluster, is_asked=bool(pool.profile.busy_sources), home=view.home)
    for cluster in sorted(desired.clusters if pool.profile.protects_busy else ()):
        yield render.busy_budget(ref, cluster)
    yield from () if pool.deleted_at else _revisions(view, pool, versions, desired)
    for version in desired.versions:
        template = workload.templates.get(version.version)
        if template and (manifest := workload.render(version, template)):
            yield manifest


def _revisions(
    view: View, pool: Pool, versions: Versions, desired: DesiredState
) -> Iterator[Manifest]:
    store = partial(render.revision, view.ref, one_shot=pool.spec.is_one_shot)
    for name in sorted(
        {*_known_versions(desired), versions.target or ""} & versions.revisions.keys()
    ):
        used = versions.revisions[name]
        yield store(name, used.template, number=used.number, template_hash=used.template_hash)
    if revision := new_revision(view, pool, versions):
        yield revision


def new_revision(view: View, pool: Pool, versions: Versions) -> Manifest | None:
    """The ControllerRevision for the spec's template, unless that is stored already."""
    if pool.deleted_at or not (versions.target and versions.is_unstored):
        return None
    template, stored = pool.spec.template, (found for _, _, found in view.rendered())
    earlier = [r for r in stored if isinstance(r, Revision) and r.version == versions.target]
    hashes = (found.template_hash for found in earlier if found.template == template)
    return render.revision(
        view.ref,
        versions.target,
        template,
        one_shot=pool.spec.is_one_shot,
        number=max((found.number for found in earlier), default=0) + 1,
        template_hash=next(hashes, digest(template)[:8] if earlier else ""),
    )


def _known_versions(desired: DesiredState) -> set[str]:
    running = (version.version for version in desired.versions)
    return {*running, *(row.name for row in desired.statuses), *desired.undecided}


def _spared(
    view: View,
    pool: Pool,
    versions: Versions,
    desired: DesiredState,
    workload: Workload,
    is_complete: bool,
) -> Iterator[str]:
    """A running version keeps its Deployment even if its template is lost. And a broken entry of
    `spec.resources` does not say which object was its own, so none is pruned until it is fixed."""
    placed = {(version.cluster, version.version): version for version in desired.versions}
    known, clusters = _known_versions(desired), {LOCAL, *desired.clusters}
    known.add(pool.status.current_version or "")  # The history may have yet to record it.
    stored = {found.name for name, found in versions.revisions.items() if name in known}
    stored |= {entry.controller_revision for entry in pool.status.history}
    for cluster, kind, found in view.rendered():
        version = placed.get((cluster, found.version))
        runs_it = kind == DEPLOYMENT and found.name == view.ref.object_name(found.version)
        if runs_it and version and workload.has_ended(version):
            continue
        if kind == CONTROLLER_REVISION:
            is_needed = found.name in stored
        else:
            is_needed = (runs_it or not is_complete) and (not found.version or version is not None)
        if view.clusters[cluster].unsynced or (is_needed and cluster in clusters):
            yield object_key(cluster, kind, found.name)


def _contexts(
    view: View, pool: Pool, entry: Resource, pool_version: str, desired: DesiredState
) -> list[RenderContext]:
    connection = pool.status.connection if pool.profile.is_routed else None
    if entry.scope == "Pool":
        # An autoscaler of the pool itself belongs beside the pool, wherever the workers run.
        has_ended = pool.deleted_at and not desired.versions
        clusters = {LOCAL} if entries.is_pool_scaler(entry) and not has_ended else desired.clusters
        return [RenderContext(view.ref, c, pool_version, connection) for c in sorted(clusters)]
    return [
        RenderContext(view.ref, v.cluster, v.version, connection, v.sizing is not Sizing.SCALED)
        for v in desired.versions
        if v.size or not (connection and entries.is_version_scaler(entry))
    ]


def _exists(view: View, pool: Pool, cluster: str, kind: Kind, name: str) -> bool:
    applied = pool.status.applied.get(object_key(cluster, kind, name))
    return isinstance(view.clusters[cluster].find(kind, name), Rendered) or bool(
        applied and applied.uid
    )


def _render(
    view: View, entry: Resource, context: RenderContext, others: Mapping[str, Manifest]
) -> Manifest | Problem | Unknown:
    try:
        manifest = entries.render_resource(entry, context, view.clusters[context.cluster].catalog)
    except SpecError as error:
        where = "" if context.cluster == LOCAL else f"cluster {context.cluster}: "
        return Problem(error.reason, f"{where}{error}")
    if isinstance(manifest, Manifest) and manifest.key in others:
        message = f"the pool already has a {manifest.kind.name} called {manifest.name}"
        entry_path = f"spec.resources[{entry.name}]"
        return Problem("InvalidSpec", f"{entry_path}: {message}; give it another name")
    return manifest
