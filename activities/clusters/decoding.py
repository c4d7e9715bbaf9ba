"""Parses the API server's JSON, which may be nested 10,000 levels deep."""

import json
import re
from typing import Any

from pydantic_core import from_json

from poolkeeper.api.model import MAX_DEPTH

# Below the parser's limit of 200, and far enough above MAX_DEPTH that the excess stays visible.
_DEPTH_KEPT = MAX_DEPTH + 50
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')


def decode(body: bytes) -> Any:
    """Parse a reply. A value too deep to parse becomes null, so that its neighbours survive."""
    try:
        return from_json(body)
    except ValueError:
        # The server also stores a ControllerRevision's data unparsed, with any bytes or digits.
        text = without_deep_values(body).decode(errors="replace")
        return json.loads(text, parse_int=lambda digits: int(digits[:100]))


def without_deep_values(body: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _DEPTH_KEPT:
                kept.append(body[start : token.start()])
        elif token[0] in (b"]", b"}"):
            if depth == _DEPTH_KEPT:
                start = token.end()
            depth -= 1
    return b"null".join([*kept, body[start:]])
