"""A digest of the current values of the fields that Poolkeeper applied.

The object's managedFields say which fields those are. Defaults and other writers' additions leave
the digest unchanged. An edit or removal of an applied field changes it.
"""

import json
from typing import Any

from poolkeeper.api.keys import FIELD_MANAGER
from poolkeeper.api.kinds import DEPLOYMENT, Json, Kind
from poolkeeper.api.names import digest


def digest_of_our_fields(kind: Kind, obj: Json) -> str:
    entries = obj["metadata"].get("managedFields") or ()
    applied = (e for e in entries if (e.get("manager"), e["operation"]) == (FIELD_MANAGER, "Apply"))
    fields = next((entry.get("fieldsV1") for entry in applied), None)
    if not fields:
        return ""
    if kind == DEPLOYMENT:  # A separate step scales the Deployment.
        spec = {k: v for k, v in fields.get("f:spec", {}).items() if k != "f:replicas"}
        fields = fields | {"f:spec": spec}
    return digest(_project(obj, fields))


def _project(value: Any, fields: Json) -> Any:
    if not fields:
        return value
    return {key: _project(_member(value, key), inner) for key, inner in fields.items()}


def _member(value: Any, key: str) -> Any:
    """`f:` names a field, `k:` a list item by its keys, and `v:` an item of a set."""
    match key.partition(":"), value:
        case ("f", _, name), dict():
            return value.get(name)
        case ("k", _, keys), list():
            wanted = json.loads(keys).items()
            return next((item for item in value if wanted <= item.items()), None)
        case ("v", _, item), list():
            return json.loads(item) in value
    return None
