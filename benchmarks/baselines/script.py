"""The floor: three watches, and a task for each event. `python -m baselines.script [NAMESPACE]`"""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from baselines.keeper import Keeper
from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.activities.clusters.errors import KubeError
from poolkeeper.api import marks
from poolkeeper.api.kinds import CONFIG_MAP, POD, WORKER_POOL, Json
from poolkeeper.worker.watch import Watch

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
        keeper, start = Keeper(client, INSTALLATION), group.create_task
        ours = f"{marks.INSTALLATION}={INSTALLATION}"
        pools = Handlers(put=lambda pool: start(keeper.pool_made(pool)))
        pods = Handlers(
            put=lambda pod: start(keeper.pod_changed(pod, gone=False)),
            remove=lambda pod: start(keeper.pod_changed(pod, gone=True)),
        )
        config_maps = Handlers(remove=lambda gone: start(keeper.config_map_gone(gone)))
        start(Watch(client, WORKER_POOL, namespace, pools).run())
        start(Watch(client, POD, namespace, pods, ours).run())
        start(Watch(client, CONFIG_MAP, namespace, config_maps, ours).run())


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
