"""From a pydantic model to the structural schema that a CRD needs."""

from pydantic import BaseModel

from poolkeeper.api.kinds import Json


def structural_schema(model: type[BaseModel]) -> Json:
    schema = model.model_json_schema()
    root = _convert(schema, schema.pop("$defs", {}))
    envelope = {"apiVersion": "string", "kind": "string", "metadata": "object"}
    root["properties"] = {k: {"type": type_} for k, type_ in envelope.items()} | root["properties"]
    # A default in status would be taken for something that the operator had observed.
    if status := root["properties"].get("status"):
        _drop_defaults(status)
    return root


def _convert(node: Json, definitions: Json) -> Json:
    node = dict(node)
    if reference := node.pop("$ref", None):
        return _convert(definitions[reference.rpartition("/")[2]] | node, definitions)
    if branches := node.pop("anyOf", None):
        (present,) = (branch for branch in branches if branch != {"type": "null"})
        return _convert(present | node, definitions)

    node.pop("title", None)
    if node.get("default") is None:
        node.pop("default", None)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    if node.get("additionalProperties") is True:
        del node["additionalProperties"]
        node["x-kubernetes-preserve-unknown-fields"] = True
    if not node.keys() & {"type", "x-kubernetes-int-or-string"}:
        node["x-kubernetes-preserve-unknown-fields"] = True
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _convert(node[key], definitions)
    if "properties" in node:
        node["properties"] = {k: _convert(v, definitions) for k, v in node["properties"].items()}
        if "default" in node:
            node["default"] = {}  # The server fills in the members' own defaults.
    return node


def _drop_defaults(node: Json) -> None:
    node.pop("default", None)
    nested = (node[key] for key in ("items", "additionalProperties") if key in node)
    for child in (*node.get("properties", {}).values(), *nested):
        _drop_defaults(child)
