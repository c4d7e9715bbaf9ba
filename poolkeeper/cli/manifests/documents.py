"""Reads manifests from users' files, as kubectl would."""

import codecs
import json
import math
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from poolkeeper.api.kinds import Json
from poolkeeper.cli.manifests import yaml_text
from poolkeeper.cli.manifests.yaml_text import Lines, Location

LARGEST_FILE = 5_000_000
HELM_ACTION = re.compile(r'\{\{[^{}\n]{0,200}?(\.(Values|Release|Chart)\b|\binclude ")')
HELM_ADVICE = "it is a Helm template; render it first, with helm template"

_SUFFIXES = (".yaml", ".yml", ".json")
_ANY_ACTION = re.compile(r"(?<!\$)\{\{(?!temporal_|worker_)")
_SPACE = re.compile(r"\s*")


class DocumentError(Exception):
    """The message names the file, and the line if known. It never quotes the file's content."""


@dataclass(frozen=True)
class Document:
    body: Json
    file: str
    lines: Lines
    root: Location = ()
    """The body's location in the document, if the body is an item of a list."""

    def position(self, at: Location = ()) -> str:
        """`file:line` of a value, or else of its nearest parent with a known line."""
        whole = (*self.root, *at)
        known = (self.lines.get(whole[:length]) for length in range(len(whole), -1, -1))
        return f"{self.file}:{next(filter(None, known), 1)}"


def files_in(argument: str) -> list[str]:
    """A folder's YAML and JSON files at any depth, except hidden ones; or the file itself."""
    folder = Path(argument)
    if argument == "-" or not folder.is_dir():
        return [argument]
    return [
        str(path)
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    ]


def read_manifests(file: str) -> list[Json]:
    """The objects in a YAML or JSON file, or with `-` in standard input. Lists are opened."""
    return [document.body for document in read_documents(file)]


def read_documents(file: str, *, only_objects: bool = True) -> list[Document]:
    """With `only_objects` false, a document that is not a mapping is skipped, not refused."""
    name = "<stdin>" if file == "-" else file
    text = _text(file, name)
    documents = []
    try:
        for value, lines in _json(text) or yaml_text.parse(text):
            for at, body in _items(value, ()):
                document = Document(body, name, lines, at)
                if isinstance(body, dict):
                    documents.append(document)
                elif only_objects:
                    cause = "it has a document that is not a Kubernetes object"
                    raise DocumentError(f"{document.position()}: {cause}")
    except yaml_text.YamlError as error:
        raise DocumentError(f"{name}:{_explain(error, text)}") from None
    except ValueError:
        raise DocumentError(f"{name}: it has a value that JSON cannot hold, such as NaN") from None
    except RecursionError:
        raise DocumentError(f"{name}: {yaml_text.TOO_DEEP}") from None
    return documents


def _text(file: str, name: str) -> str:
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            raw = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise DocumentError(f"{name}: {error.strerror}") from None
    if len(raw) > LARGEST_FILE:
        raise DocumentError(f"{name}: it is larger than {LARGEST_FILE // 10**6} MB")
    wide = raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        text = raw.decode("utf-16" if wide else "utf-8")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        cause = "it is neither UTF-8 nor UTF-16 with a byte order mark"
        raise DocumentError(f"{name}:{line}: {cause}") from None
    # Files that were joined with cat have a byte order mark each.
    return re.sub(r"(?m)^\ufeff+", "", re.sub(r"\r\r?\n|\r", "\n", text))


def _explain(error: yaml_text.YamlError, text: str) -> str:
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith("#"):
            continue
        starts_value = re.search(rf"(^|[-:] )\s?{_ANY_ACTION.pattern}", line)
        if (number == error.line and starts_value) or HELM_ACTION.search(line):
            return f"{number}: {HELM_ADVICE}"
    return f"{error.line}: {error}"


def _json(text: str) -> list[tuple[Any, Lines]] | None:
    """Parse one JSON value, or several as jq prints them. YAML refuses some valid JSON."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    values: list[tuple[Any, Lines]] = []
    end, line, counted = 0, 1, 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError:
            return None  # The YAML parser either reads the text or says where it is broken.
        if not isinstance(value, dict | list):
            return None
        values.append((_normalized(value, 0), {(): line}))
    if len(values) == 1:
        with suppress(yaml_text.YamlError):  # Only the YAML parser knows each field's line.
            return [(values[0][0], yaml_text.parse(text.replace("\t", " "))[0][1])]
    return values


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(members := dict(pairs)) < len(pairs):
        raise json.JSONDecodeError("a repeated key", "", 0)
    return members


def _normalized(value: Any, depth: int) -> Any:
    """Turn 3.0 into 3, and raise for any value that cannot be sent to Kubernetes."""
    if depth > yaml_text.DEEPEST:
        raise RecursionError
    if isinstance(value, dict):
        return {
            _normalized(key, depth): _normalized(item, depth + 1) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_normalized(item, depth + 1) for item in value]
    if isinstance(value, str):
        value.encode()  # Raises for half of a surrogate pair.
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _items(value: Any, at: Location) -> Iterator[tuple[Location, Any]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _items(item, (*at, index))
    elif isinstance(value, dict) and str(value.get("kind")).endswith("List") and "items" in value:
        # The API server's lists name their items' kind, and the items omit it.
        kind = str(value["kind"]).removesuffix("List")
        implied = {"apiVersion": value.get("apiVersion"), "kind": kind} if kind else {}
        for where, item in _items(value["items"], (*at, "items")):
            yield where, implied | item if isinstance(item, dict) else item
    elif value is not None:
        yield at, value
