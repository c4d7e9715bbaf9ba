"""Checks an HTTP registry's requests and replies against docs/registry-api.yaml."""

import json
from pathlib import Path

import yaml
from aiohttp import web
from openapi_schema_validator import OAS31Validator, oas31_format_checker

DESCRIPTION = yaml.safe_load((Path(__file__).parents[3] / "docs/registry-api.yaml").read_text())


def conformance(violations):
    """A middleware that adds each error in a request or its reply to `violations`."""
    valid = set()  # Polling repeats itself, and validating is slow.

    @web.middleware
    async def check(request, handler):
        body = await request.read()
        response = await handler(request)
        exchange = (request.method, request.path_qs, body, response.status, response.body)
        if exchange not in valid:
            found = list(_violations(request, body, response))
            violations.extend(f"{request.method} {request.path}: {error}" for error in found)
            valid.add(exchange)
        return response

    return check


def _violations(request, body, response):
    path = DESCRIPTION["paths"][request.match_info.route.resource.canonical]
    operation = path[request.method.lower()]
    given = {**request.query, **request.match_info}
    for parameter in map(_resolve, path.get("parameters", []) + operation.get("parameters", [])):
        if (value := given.pop(parameter["name"], None)) is not None:
            is_number = parameter["schema"].get("type") == "integer"
            yield from _errors(parameter["schema"], int(value) if is_number else value)
        elif parameter.get("required"):
            yield f"no {parameter['name']}"
    yield from (f"unknown parameter {name}" for name in given)
    if "requestBody" in operation:
        content = operation["requestBody"]["content"][request.content_type]
        yield from _errors(content["schema"], json.loads(body))
    elif body:
        yield "an unexpected body"
    content = _resolve(operation["responses"][str(response.status)])["content"]
    yield from _errors(content[response.content_type]["schema"], json.loads(response.body))


def _resolve(node):
    if "$ref" not in node:
        return node
    *_, section, name = node["$ref"].split("/")
    return DESCRIPTION["components"][section][name]


def _errors(schema, value):
    schema = schema | {"components": DESCRIPTION["components"]}
    validator = OAS31Validator(schema, format_checker=oas31_format_checker)
    return (error.message for error in validator.iter_errors(value))
