"""A pool of real versioned Temporal workers, as its users see it."""

import uuid

from temporalio.api.enums.v1 import TaskQueueType, WorkerDeploymentVersionStatus
from temporalio.api.workflowservice import v1 as rpc
from temporalio.common import PinnedVersioningOverride, WorkerDeploymentVersion
from temporalio.service import RPCError, RPCStatusCode

from poolkeeper.api import keys
from poolkeeper.api.kinds import DEPLOYMENT, WORKER_REGISTRY
from poolkeeper.sandbox.demo import versioned_worker
from support.forking import python_command
from support.pools import Pool, template
from support.waiting import eventually

AT_ONCE = {"scaleDownAfter": "0s", "deleteAfter": "0s"}
GATE = {"workflowType": "SmokeTest"}


def worker_command():
    module = versioned_worker.__name__
    return python_command(f"import asyncio, {module}; asyncio.run({module}.main())")


async def registry(harness, name="temporal", **fields):
    temporal = {"address": harness.stack.temporal_address, **fields}
    return await harness.create(WORKER_REGISTRY, name, spec={"temporal": temporal})


async def versioned_pool(harness, name="crew", **spec):
    """Create a pool at version v1, and do not wait for it."""
    if await harness.get(WORKER_REGISTRY, "temporal") is None:
        await registry(harness)
    if not harness.operator.service:
        await harness.operator.start()
    pool = VersionedPool(harness, name)
    return await pool.create(**{"registryRef": {"name": "temporal"}, **pool.at("v1"), **spec})


class VersionedPool(Pool):
    @property
    def queue(self):
        return f"{self.namespace}-{self.name}"

    @property
    def in_temporal(self):
        return {"namespace": "default", "deployment_name": str(self.ref)}

    def at(self, version, *, polls=True, **env):
        variables = [{"name": k, "value": v} for k, v in {"TASK_QUEUE": self.queue, **env}.items()]
        command = {"command": worker_command()} if polls else {}
        return {"version": version, "template": template(version, env=variables, **command)}

    async def deploy(self, version, **options):
        await self.edit(**self.at(version, **options))

    async def describe(self):
        request = rpc.DescribeWorkerDeploymentRequest(**self.in_temporal)
        service = self.harness.temporal.workflow_service
        try:
            reply = await service.describe_worker_deployment(request, retry=True)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return None
        return reply.worker_deployment_info

    async def routing(self):
        """The server's current version, and its ramp if there is one."""
        if (info := await self.describe()) is None:
            return None
        config = info.routing_config
        current, ramping = config.current_deployment_version, config.ramping_deployment_version
        ramp = (ramping.build_id, config.ramping_version_percentage) if ramping.build_id else ()
        return current.build_id, *ramp

    async def routes(self, *expected):
        async def check():
            assert await self.routing() == expected, (await self.status()).get("conditions")
            return True

        await eventually(check, every=0.2)
        return self

    async def version_statuses(self):
        summaries = (await self.describe()).version_summaries
        name = WorkerDeploymentVersionStatus.Name
        return {s.deployment_version.build_id: name(s.status).split("_")[-1] for s in summaries}

    async def has_versions(self, **states):
        async def check():
            status = await self.status()
            assert {v["name"]: v["state"] for v in status.get("versions", ())} == states, status
            return True

        await eventually(check)

    async def size_of(self, version):
        found = await self.harness.get(DEPLOYMENT, f"{self.name}-{version}")
        return found and found["spec"]["replicas"]

    async def has_size(self, version, size):
        async def check():
            assert await self.size_of(version) == size
            return True

        await eventually(check)

    async def pods_of(self, version):
        return [p for p in await self.pods() if p["metadata"]["labels"][keys.VERSION] == version]

    async def start_order(self, **options):
        return await self.harness.temporal.start_workflow(
            "Order", id=str(uuid.uuid4()), task_queue=self.queue, **options
        )

    async def pin_order(self, **options):
        """Start a workflow, and wait until its first task has pinned it to a version."""
        order = await self.start_order(**options)

        async def is_pinned():
            info = (await order.describe()).raw_description.workflow_execution_info
            return info.versioning_info.deployment_version.build_id

        await eventually(is_pinned)
        return order

    async def pinned_to(self, version):
        """A versioning override. Until the version's activity queue is registered, Temporal would
        give a pinned workflow's activities to the current version, so this waits for that."""
        wanted = {"deployment_name": str(self.ref), "build_id": version}
        request = rpc.DescribeWorkerDeploymentVersionRequest(
            namespace="default", deployment_version=wanted
        )
        describe = self.harness.temporal.workflow_service.describe_worker_deployment_version

        async def has_activity_queue():
            info = (await describe(request, retry=True)).worker_deployment_version_info
            return TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY in [q.type for q in info.task_queue_infos]

        await eventually(has_activity_queue)
        return PinnedVersioningOverride(WorkerDeploymentVersion(**wanted))

    async def count_pinned(self, version):
        """Count in the visibility store, which lags."""
        query = f'TemporalWorkerDeploymentVersion = "{self.ref}:{version}"'
        return (await self.harness.temporal.count_workflows(query)).count

    async def set_manager(self, identity):
        request = rpc.SetWorkerDeploymentManagerRequest(
            **self.in_temporal, manager_identity=identity, identity="someone"
        )
        await self.harness.temporal.workflow_service.set_worker_deployment_manager(request)

    async def command(self, verb, *arguments, **options):
        return await self.harness.poolkeeper(
            verb, self.name, "-n", self.namespace, *arguments, **options
        )


async def finish(order):
    await order.signal("finish")
    return await order.result()
