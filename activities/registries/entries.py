"""A worker's record as JSON, for the systems that store it in that form."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated

from pydantic import AwareDatetime, ConfigDict, Field, ValidationError

from poolkeeper.activities.errors import CONFLICT, ExternalError
from poolkeeper.api.kinds import Json
from poolkeeper.api.model import Model
from poolkeeper.api.worker import WorkerSpec, WorkerState
from poolkeeper.plan.view import Record, WorkerInfo

# Names reach labels, URLs and statuses, so a registry may not put just anything in them.
NAME = r"[A-Za-z0-9][-A-Za-z0-9_.]{0,252}"
Name = Annotated[str, Field(pattern=f"^{NAME}$")]
Text = Annotated[str, Field(max_length=253)]

BLANK_INFO = WorkerInfo("", "", "", "", "", None, WorkerState.UNREADY, 0)


class Reply(Model):
    model_config = Model.model_config | ConfigDict(strict=True)


class Entry(Reply):
    id: Name
    pool: Name
    revision: Annotated[Text, Field(min_length=1)]
    version: Name
    cluster: Name
    pod_name: Name
    node_name: Text
    address: Text
    capacity: int | None = Field(None, ge=0)
    one_shot: bool
    state: WorkerState
    exits: int = Field(ge=0)
    lost_at: AwareDatetime | None = None

    def record(self, registry: str, *, busy: bool, oldest_claim: datetime | None) -> Record:
        # The time is compared with a kubelet's times, which are in whole seconds.
        claimed = oldest_claim.replace(microsecond=0) if busy and oldest_claim else None
        return Record(
            name=self.id,
            uid=self.id,
            resource_version=self.revision,
            registry=registry,
            info=info_of(self, self.exits),
            busy=busy,
            claimed_no_later_than=claimed,
            claims_are_dated=claimed is not None,
            lost_at=self.lost_at,
            used=self.one_shot and self.capacity == 0,
        )


def unreadable_record(registry: str, worker: str, revision: str, cause: str) -> Record:
    """Return a placeholder for an unparsable record, so that it affects only its own pool."""
    info = replace(BLANK_INFO, pod_name=worker)
    return Record(
        name=worker,
        uid=worker,
        resource_version=revision,
        registry=registry,
        info=info,
        busy=True,
        unreadable=cause,
    )


def info_of(fields: Entry | WorkerSpec, exits: int) -> WorkerInfo:
    return WorkerInfo(
        version=fields.version,
        cluster=fields.cluster,
        pod_name=fields.pod_name,
        node=fields.node_name,
        address=fields.address,
        capacity=fields.capacity,
        state=fields.state,
        exits=exits,
        one_shot=bool(fields.one_shot),
    )


def info_json(info: WorkerInfo) -> Json:
    return {
        "version": info.version,
        "cluster": info.cluster,
        "podName": info.pod_name,
        "nodeName": info.node,
        "address": info.address,
        "capacity": info.capacity,
        "oneShot": info.one_shot,
        "state": info.state.value,
        "exits": info.exits,
    }


def describe_invalid(error: ValidationError) -> str:
    """Say what is wrong with a reply, without quoting it."""
    first = error.errors()[0]
    path = [part for part in first["loc"] if isinstance(part, str)]
    if not path:
        return "it is not the JSON object that was expected"
    # Below a field, the parts of a path may be the reply's own keys.
    field = ".".join(path[:2]) if path[0] == "workers" else path[0]
    return f"{field} is {'missing' if first['type'] == 'missing' else 'invalid'}"


def conflict(worker: str) -> ExternalError:
    return ExternalError(CONFLICT, f"the record of worker {worker} has changed or been deleted")
