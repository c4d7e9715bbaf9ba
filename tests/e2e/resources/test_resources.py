"""No missing pieces, and only its own."""

import asyncio

from poolkeeper.api.kinds import (
    CONFIG_MAP,
    CONTROLLER_REVISION,
    DEPLOYMENT,
    EVENT,
    POD,
    REPLICA_SET,
    WORKER,
    WORKER_POOL,
    Kind,
)
from support.pools import SETTINGS, entry, names, uid
from support.waiting import eventually

SERVICE = Kind("v1", "Service", "services")
BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
SCALER = Kind("autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers")


def of_kind(kind, **spec):
    return {"apiVersion": kind.api_version, "kind": kind.name, "spec": spec}


RESOURCES = [
    entry(),
    entry("service", of_kind(SERVICE, selector={}, ports=[{"port": 80}])),
    entry("budget", of_kind(BUDGET, selector={"matchLabels": {}}, maxUnavailable=1)),
    # Not the API version that is watched.
    entry("scaler", of_kind(SCALER, scaleTargetRef={}, maxReplicas=5)),
]


async def test_every_rendered_object_comes_back_when_deleted(site):
    pool = await site.settled_pool(resources=RESOURCES)
    assert (await site.get(CONFIG_MAP, "crew-settings"))["data"] == {"pool": "crew"}
    assert (await site.get(SERVICE, "crew-service"))["spec"]["selector"] == pool.ref.labels()

    for kind in (CONFIG_MAP, SERVICE, BUDGET, SCALER, CONTROLLER_REVISION, DEPLOYMENT):
        for obj in await pool.owned(kind):
            await site.delete(kind, obj)
            await site.replaced(kind, obj)
            await pool.settled()
    assert await site.kube.items(EVENT, site.namespace, fields="reason=Repaired")


async def test_an_edit_of_our_fields_is_undone_and_other_fields_are_kept(site):
    await site.settled_pool(resources=RESOURCES)
    edits = [
        (CONFIG_MAP, "crew-settings", {"data": {"pool": "edited"}}, "data"),
        (CONFIG_MAP, "crew-settings", {"data": None}, "data"),
        (CONFIG_MAP, "crew-settings", {"metadata": {"labels": None, "annotations": None}}, None),
        (SCALER, "crew-scaler", {"spec": {"maxReplicas": 9}}, "spec"),
    ]
    for kind, name, patch, section in edits:
        before = await site.get(kind, name)
        await site.patch(kind, before, patch)

        async def is_restored(kind=kind, name=name, before=before, section=section):
            now = await site.get(kind, name)
            assert now["metadata"].get("labels") == before["metadata"]["labels"]
            return uid(now) == uid(before) and now.get(section) == before.get(section)

        await eventually(is_restored)


async def test_an_object_that_matches_is_not_written_though_others_add_to_it(site):
    pool = await site.settled_pool(resources=RESOURCES)
    service = await site.get(SERVICE, "crew-service")
    assert service["spec"]["ports"][0]["protocol"] == "TCP"  # Defaulted by the server.
    await site.patch(SERVICE, service, {"spec": {"sessionAffinity": "ClientIP"}})
    await site.patch(SERVICE, service, {"metadata": {"labels": {"team": "a"}}})

    await site.operator.stop()
    await site.operator.start()
    await pool.edit(replicas=2)
    await pool.settled()

    for plural in ("services", "poddisruptionbudgets", "horizontalpodautoscalers"):
        assert len(site.proxy.writes(plural)) == 1


async def test_an_object_is_applied_again_when_its_check_fails(site):
    pool = await site.settled_pool(resources=[entry()])
    fault = site.proxy.fail("get list watch", "configmaps")
    site.proxy.cut_watches("configmaps")
    settings = await site.get(CONFIG_MAP, "crew-settings")

    await site.delete(CONFIG_MAP, settings)

    await site.replaced(CONFIG_MAP, settings)
    assert "cannot watch configmaps" in await pool.condition("Degraded", reason="ReadFailed")

    # While ConfigMaps cannot be read, a new name may belong to somebody else.
    await pool.edit(resources=[entry(), entry("new")])
    await pool.condition("Degraded", reason="ReadFailed")
    assert await site.get(CONFIG_MAP, "crew-new") is None
    fault.lift()
    await pool.settled()
    assert await site.get(CONFIG_MAP, "crew-new")


async def test_somebody_elses_object_of_our_name_is_untouched_and_the_rest_is_applied(site):
    theirs = await site.create(CONFIG_MAP, "crew-settings", data={"owner": "them"})
    pool = await site.pool(resources=[entry(), entry("other")])

    assert "ConfigMap crew-settings" in await pool.condition("Degraded", reason="Conflict")
    await pool.in_state((await eventually(pool.pods))[0], "Active")
    assert await site.get(CONFIG_MAP, "crew-other")

    await pool.delete()
    await pool.gone()
    assert await site.get(CONFIG_MAP, "crew-settings") == theirs

    await pool.create(resources=[entry()])
    await pool.condition("Degraded", reason="Conflict")
    await site.delete(CONFIG_MAP, theirs)
    await pool.settled()


async def test_an_object_created_between_our_check_and_our_apply_is_untouched(site):
    applying = site.proxy.hold("patch", "configmaps", when=lambda c: c.name == "crew-settings")
    pool = await site.pool(resources=[entry()])
    await eventually(lambda: applying.fired)

    theirs = await site.create(CONFIG_MAP, "crew-settings", data={"pool": "theirs"})
    applying.lift()

    await pool.condition("Degraded", reason="Conflict")
    assert await site.get(CONFIG_MAP, "crew-settings") == theirs


async def test_what_is_no_longer_rendered_is_pruned_but_a_copy_of_it_is_not(site):
    pool = await site.settled_pool(resources=RESOURCES)
    ours = (await site.get(CONFIG_MAP, "crew-settings"))["metadata"]
    await site.create(CONFIG_MAP, "copy", metadata={k: ours[k] for k in ("labels", "annotations")})
    await site.operator.stop()

    await pool.edit(resources=[entry("budget", SETTINGS)])
    await site.operator.start()

    await pool.settled()
    assert names(await pool.owned(CONFIG_MAP)) == {pool.ref.parent, "crew-budget", "copy"}
    assert [await pool.owned(kind) for kind in (SERVICE, BUDGET, SCALER)] == [[], [], []]
    assert len((await pool.status())["applied"]) == 4


async def test_a_writer_that_fights_over_a_field_is_answered_ever_more_slowly(site):
    pool = await site.settled_pool(resources=[entry()])
    settings = await site.get(CONFIG_MAP, "crew-settings")

    async def fight():
        while True:
            await site.patch(CONFIG_MAP, settings, {"data": {"pool": "theirs"}})

    async def has_backed_off():
        return (await pool.status())["applied"]["local/ConfigMap/crew-settings"]["repeats"] >= 6

    other_writer = asyncio.create_task(fight())
    await eventually(has_backed_off)
    other_writer.cancel()
    assert len([c for c in site.proxy.writes("configmaps") if c.name == "crew-settings"]) <= 9


async def test_a_kind_whose_crd_comes_later_starts_working_without_a_restart(site):
    group = f"{site.namespace}.example.com"
    widgets = Kind(f"{group}/v1", "Widget", "widgets")
    await site.operator.start("--allow-kind=Widget")
    pool = await site.pool(resources=[entry("w", of_kind(widgets, size=1))])
    await pool.condition("Degraded")

    await site.install_kind(widgets)

    await pool.settled()
    widget = await site.get(widgets, "crew-w")
    await site.delete(widgets, widget)
    await site.replaced(widgets, widget)


async def test_a_lagging_watch_of_pods_does_not_bring_back_a_removed_version(site):
    pool = await site.settled_pool()
    (pod,), old = await pool.pods(), await pool.deployment()
    await pool.claim(pod)
    await pool.edit(version="v2")
    await pool.condition("Progressing", reason="WaitingForBusyWorkers")
    await pool.count(WORKER, 2)

    # Act as another replica that removes the version. This replica sees only the Deployment go.
    site.proxy.silence_watches(POD.plural)
    held = site.proxy.hold("get", WORKER_POOL.plural)
    await site.delete(DEPLOYMENT, old)
    await pool.count(REPLICA_SET, 1)
    await site.delete(POD, pod, grace_seconds=0)
    await eventually(lambda: held.fired)
    site.proxy.calls.clear()
    held.lift()

    def has_tried_again():
        return sum((c.verb, c.plural) == ("list", POD.plural) for c in site.proxy.calls) >= 2

    await eventually(has_tried_again)
    assert await site.get(DEPLOYMENT, old["metadata"]["name"]) is None
    site.proxy.cut_watches(POD.plural)
    await pool.reported_lost(pod)
