"""What the resources' models share."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any

import durationpy
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from poolkeeper.api.kinds import Json

MAX_DEPTH = 100
"""How many levels a free-form value, such as a template, may be nested."""

_DURATION = r"^(0|([0-9]{1,6}(\.[0-9]{1,9})?(ns|us|ms|s|m|h))+)$"


class Model(BaseModel):
    """Docstrings become what `kubectl explain` prints. A field without one takes its model's."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, use_attribute_docstrings=True, frozen=True
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def rules(*checks: tuple[str, str]) -> dict[str, Any]:
    """Schema extension for CEL rules, each with the message that a user gets for breaking it."""
    return {"x-kubernetes-validations": [{"rule": r, "message": m} for r, m in checks]}


def with_rules(*checks: tuple[str, str]) -> ConfigDict:
    """The `model_config` for CEL rules that concern several of a model's fields."""
    return ConfigDict(json_schema_extra=rules(*checks))


def keyed_by(key: str) -> dict[str, Any]:
    """Schema extension for a list whose items are told apart, and merged, by one field."""
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


_IS_DURATION = f"self.matches(r'{_DURATION}')", "must be a duration such as 90s, 15m or 1h30m"
Duration = Annotated[str, Field(max_length=32, json_schema_extra=rules(_IS_DURATION))]


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (nested := [item for item in level if isinstance(item, dict | list)]):
            return False
        level = [x for item in nested for x in (item.values() if isinstance(item, dict) else item)]
    return True


@lru_cache(maxsize=1024)  # A plan asks once for each draining pod.
def parse_duration(duration: str) -> timedelta:
    return durationpy.from_str(duration)


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
