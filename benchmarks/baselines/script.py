"""The lower bound: three watches, and a task per event. `python -m baselines.script [NAMESPACE]`"""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from baselines.reconciler import Reconciler
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import keys
from poolkeeper.api.kinds import CONFIG_MAP, POD, WORKER_POOL, Json
from poolkeeper.worker.watches.watch import Watch

INSTALLATION = "script"


@dataclass
class Handlers:
    put: Callable[[Json], object] = lambda _: None
    remove: Callable[[Json], object] = lambda _: None

    async def replace(self, pages: AsyncIterator[Json]) -> None:
        async for page in pages:
            for obj in page["items"]:
                self.put(obj | {"apiVersion": page["apiVersion"], "kind": page["kind"][:-4]})

    def connected(self) -> None:
        pass

    def disconnected(self, error: KubeError) -> None:
        pass


async def main(namespace: str | None = None) -> None:
    async with await KubeClient.connect(agent=INSTALLATION) as client, asyncio.TaskGroup() as group:
        reconciler, start = Reconciler(client, INSTALLATION), group.create_task
        ours = f"{keys.INSTALLATION}={INSTALLATION}"
        pools = Handlers(put=lambda pool: start(reconciler.pool_created(pool)))
        pods = Handlers(
            put=lambda pod: start(reconciler.pod_changed(pod, deleted=False)),
            remove=lambda pod: start(reconciler.pod_changed(pod, deleted=True)),
        )
        config_maps = Handlers(remove=lambda deleted: start(reconciler.config_map_deleted(deleted)))
        start(Watch(client, WORKER_POOL, namespace, pools).run())
        start(Watch(client, POD, namespace, pods, ours).run())
        start(Watch(client, CONFIG_MAP, namespace, config_maps, ours).run())


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
