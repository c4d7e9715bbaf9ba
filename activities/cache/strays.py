"""One-shot pods that have Poolkeeper's finalizer, but have lost their installation label.

Such a pod is outside every other watch, so nothing would remove its finalizer. No selector matches
a finalizer, so this watch is of all the other pods that never restart, and keeps only those.
"""

from dataclasses import dataclass, replace
from functools import partial

from poolkeeper.activities.cache.readers import read_pod
from poolkeeper.activities.cache.store import Key, Source
from poolkeeper.api import keys
from poolkeeper.api.kinds import CONFIG_MAP, POD, Json
from poolkeeper.api.names import PoolRef
from poolkeeper.plan.view import Pod


@dataclass(frozen=True)
class _ByOwner(Source[Pod]):
    installation: str = ""

    def pool_of(self, obj: Json) -> Key:
        return obj["metadata"]["namespace"], _owning_pool(self.installation, obj)


def stray_pods(installation: str) -> Source[Pod]:
    selectors = f"{keys.INSTALLATION}!={installation}", "spec.restartPolicy=Never"
    return _ByOwner(POD, partial(_read, installation), *selectors, installation=installation)


def _read(installation: str, obj: Json) -> Pod | None:
    has_finalizer = keys.FINALIZER in obj["metadata"].get("finalizers", ())
    pod = read_pod(obj) if has_finalizer and _owning_pool(installation, obj) else None
    return pod and replace(pod, one_shot=replace(pod.one_shot, unlabelled=True))


def _owning_pool(installation: str, obj: Json) -> str:
    suffix = PoolRef(installation, "", "").parent
    owners = obj["metadata"].get("ownerReferences") or ()
    names = (str(owner["name"]) for owner in owners if owner["kind"] == CONFIG_MAP.name)
    return next((name.removesuffix(suffix) for name in names if name.endswith(suffix)), "")
