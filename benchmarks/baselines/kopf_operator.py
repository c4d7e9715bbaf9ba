"""The baseline as a kopf operator: `kopf run --standalone -m baselines.kopf_operator`

Pods and ConfigMaps get plain event handlers, the quickest that kopf has: they store no progress.
"""

from typing import Any

import kopf

from baselines.reconciler import Reconciler
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api import keys
from poolkeeper.api.kinds import GROUP

INSTALLATION = "kopf"
OURS = {keys.INSTALLATION: INSTALLATION}


@kopf.on.login()
def login(**arguments: Any) -> kopf.ConnectionInfo | None:
    return kopf.login_with_kubeconfig(**arguments)


@kopf.on.startup()
async def start(settings: kopf.OperatorSettings, memo: kopf.Memo, **_: Any) -> None:
    settings.posting.enabled = False
    settings.persistence.finalizer = keys.FINALIZER
    # The pool's schema would drop what kopf keeps in a status.
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage()
    memo.reconciler = Reconciler(await KubeClient.connect(agent=INSTALLATION), INSTALLATION)


@kopf.on.create(GROUP, "workerpools")
async def pool_created(body: kopf.Body, memo: kopf.Memo, **_: Any) -> None:
    await memo.reconciler.pool_created(dict(body), with_finalizer=False)


@kopf.on.delete(GROUP, "workerpools")
async def pool_deleted(**_: Any) -> None:
    """This handler makes kopf add the finalizer. No benchmark deletes a pool."""


@kopf.on.event("v1", "pods", labels=OURS)
async def pod_changed(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    await memo.reconciler.pod_changed(event["object"], deleted=event["type"] == "DELETED")


@kopf.on.event("v1", "configmaps", labels=OURS)
async def config_map_changed(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    if event["type"] == "DELETED":
        await memo.reconciler.config_map_deleted(event["object"])
