"""No missing pieces, and only its own."""

import asyncio

from poolkeeper.api.kinds import (
    CONFIG_MAP,
    CONTROLLER_REVISION,
    DEPLOYMENT,
    DISRUPTION_BUDGET,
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
SCALER = Kind("autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers")


def of_kind(kind, **spec):
    return {"apiVersion": kind.api_version, "kind": kind.name, "spec": spec}


RESOURCES = [
    entry(),
    entry("service", of_kind(SERVICE, selector={}, ports=[{"port": 80}])),
    entry("budget", of_kind(DISRUPTION_BUDGET, selector={"matchLabels": {}}, maxUnavailable=1)),
    # Not the API version that is watched.
    entry("scaler", of_kind(SCALER, scaleTargetRef={}, maxReplicas=5)),
]


async def test_every_rendered_object_comes_back_when_deleted(harness):
    pool = await harness.settled_pool(resources=RESOURCES)
    assert (await harness.get(CONFIG_MAP, "crew-settings"))["data"] == {"pool": "crew"}
    assert (await harness.get(SERVICE, "crew-service"))["spec"]["selector"] == pool.ref.labels()

    for kind in (CONFIG_MAP, SERVICE, DISRUPTION_BUDGET, SCALER, CONTROLLER_REVISION, DEPLOYMENT):
        for obj in await pool.owned(kind):
            await harness.delete(kind, obj)
            await harness.replaced(kind, obj)
            await pool.settled()
    assert await harness.kube.items(EVENT, harness.namespace, fields="reason=Repaired")


async def test_an_edit_of_our_fields_is_undone_and_other_fields_are_kept(harness):
    await harness.settled_pool(resources=RESOURCES)
    edits = [
        (CONFIG_MAP, "crew-settings", {"data": {"pool": "edited"}}, "data"),
        (CONFIG_MAP, "crew-settings", {"data": None}, "data"),
        (CONFIG_MAP, "crew-settings", {"metadata": {"labels": None, "annotations": None}}, None),
        (SCALER, "crew-scaler", {"spec": {"maxReplicas": 9}}, "spec"),
    ]
    for kind, name, patch, section in edits:
        before = await harness.get(kind, name)
        await harness.patch(kind, before, patch)

        async def is_restored(kind=kind, name=name, before=before, section=section):
            now = await harness.get(kind, name)
            assert now["metadata"].get("labels") == before["metadata"]["labels"]
            return uid(now) == uid(before) and now.get(section) == before.get(section)

        await eventually(is_restored)


async def test_an_object_that_matches_is_not_written_though_others_add_to_it(harness):
    pool = await harness.settled_pool(resources=RESOURCES)
    service = await harness.get(SERVICE, "crew-service")
    assert service["spec"]["ports"][0]["protocol"] == "TCP"  # Defaulted by the server.
    await harness.patch(SERVICE, service, {"spec": {"sessionAffinity": "ClientIP"}})
    await harness.patch(SERVICE, service, {"metadata": {"labels": {"team": "a"}}})

    await harness.operator.stop()
    await harness.operator.start()
    await pool.edit(replicas=2)
    await pool.settled()

    for plural in ("services", "poddisruptionbudgets", "horizontalpodautoscalers"):
        assert len(harness.proxy.writes(plural)) == 1


async def test_an_object_is_applied_again_when_its_check_fails(harness):
    pool = await harness.settled_pool(resources=[entry()])
    fault = harness.proxy.fail("get list watch", "configmaps")
    harness.proxy.cut_watches("configmaps")
    settings = await harness.get(CONFIG_MAP, "crew-settings")

    await harness.delete(CONFIG_MAP, settings)

    await harness.replaced(CONFIG_MAP, settings)
    await pool.condition("Degraded", reason="ReadFailed", saying=["cannot watch configmaps"])

    # While ConfigMaps cannot be read, a new name may belong to somebody else.
    await pool.edit(resources=[entry(), entry("new")])
    await pool.condition("Degraded", reason="ReadFailed")
    assert await harness.get(CONFIG_MAP, "crew-new") is None
    fault.lift()
    await pool.settled()
    assert await harness.get(CONFIG_MAP, "crew-new")


async def test_somebody_elses_object_of_our_name_is_untouched_and_the_rest_is_applied(harness):
    theirs = await harness.create(CONFIG_MAP, "crew-settings", data={"owner": "them"})
    pool = await harness.pool(resources=[entry(), entry("other")])

    await pool.condition("Degraded", reason="Conflict", saying=["ConfigMap crew-settings"])
    await pool.in_state((await eventually(pool.pods))[0], "Active")
    assert await harness.get(CONFIG_MAP, "crew-other")

    await pool.delete()
    await pool.deleted()
    assert await harness.get(CONFIG_MAP, "crew-settings") == theirs

    await pool.create(resources=[entry()])
    await pool.condition("Degraded", reason="Conflict")
    await harness.delete(CONFIG_MAP, theirs)
    await pool.settled()


async def test_an_object_created_between_our_check_and_our_apply_is_untouched(harness):
    applying = harness.proxy.hold("patch", "configmaps", when=lambda c: c.name == "crew-settings")
    pool = await harness.pool(resources=[entry()])
    await eventually(lambda: applying.fired)

    theirs = await harness.create(CONFIG_MAP, "crew-settings", data={"pool": "theirs"})
    applying.lift()

    await pool.condition("Degraded", reason="Conflict")
    assert await harness.get(CONFIG_MAP, "crew-settings") == theirs


async def test_what_is_no_longer_rendered_is_pruned_but_a_copy_of_it_is_not(harness):
    pool = await harness.settled_pool(resources=RESOURCES)
    ours = (await harness.get(CONFIG_MAP, "crew-settings"))["metadata"]
    await harness.create(
        CONFIG_MAP, "copy", metadata={k: ours[k] for k in ("labels", "annotations")}
    )
    await harness.operator.stop()

    await pool.edit(resources=[entry("budget", SETTINGS)])
    await harness.operator.start()

    await pool.settled()
    assert names(await pool.owned(CONFIG_MAP)) == {pool.ref.parent, "crew-budget", "copy"}
    assert [await pool.owned(kind) for kind in (SERVICE, DISRUPTION_BUDGET, SCALER)] == [[], [], []]
    assert len((await pool.status())["applied"]) == 4


async def test_a_writer_that_fights_over_a_field_is_answered_ever_more_slowly(harness):
    pool = await harness.settled_pool(resources=[entry()])
    settings = await harness.get(CONFIG_MAP, "crew-settings")

    async def fight():
        while True:
            await harness.patch(CONFIG_MAP, settings, {"data": {"pool": "theirs"}})

    async def has_backed_off():
        return (await pool.status())["applied"]["local/ConfigMap/crew-settings"]["repeats"] >= 6

    other_writer = asyncio.create_task(fight())
    await eventually(has_backed_off)
    other_writer.cancel()
    assert len([c for c in harness.proxy.writes("configmaps") if c.name == "crew-settings"]) <= 9


async def test_a_kind_whose_crd_comes_later_starts_working_without_a_restart(harness):
    group = f"{harness.namespace}.example.com"
    widgets = Kind(f"{group}/v1", "Widget", "widgets")
    await harness.operator.start("--allow-kind=Widget")
    pool = await harness.pool(resources=[entry("w", of_kind(widgets, size=1))])
    await pool.condition("Degraded")

    await harness.install_kind(widgets)

    await pool.settled()
    widget = await harness.get(widgets, "crew-w")
    await harness.delete(widgets, widget)
    await harness.replaced(widgets, widget)


async def test_a_lagging_watch_of_pods_does_not_bring_back_a_removed_version(harness):
    pool = await harness.settled_pool()
    (pod,), old = await pool.pods(), await pool.deployment()
    await pool.claim(pod)
    await pool.edit(version="v2")
    await pool.condition("Progressing", reason="WaitingForBusyWorkers")
    await pool.count(WORKER, 2)

    # Act as another replica that removes the version. This replica sees only the Deployment go.
    harness.proxy.silence_watches(POD.plural)
    held = harness.proxy.hold("get", WORKER_POOL.plural)
    await harness.delete(DEPLOYMENT, old)
    await pool.count(REPLICA_SET, 1)
    await harness.delete(POD, pod, grace_seconds=0)
    await eventually(lambda: held.fired)
    harness.proxy.calls.clear()
    held.lift()

    def has_tried_again():
        return sum((c.verb, c.plural) == ("list", POD.plural) for c in harness.proxy.calls) >= 2

    await eventually(has_tried_again)
    assert await harness.get(DEPLOYMENT, old["metadata"]["name"]) is None
    harness.proxy.cut_watches(POD.plural)
    await pool.reported_lost(pod)
