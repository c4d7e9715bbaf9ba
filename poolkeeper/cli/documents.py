"""Reading manifests from users' files, as kubectl would."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from poolkeeper.api.kinds import Json

LARGEST_FILE = 5_000_000
_MOST_VALUES = 500_000


class DocumentError(Exception):
    """The message names the file, and the line where there is one. It quotes nothing."""


class _Loader(yaml.SafeLoader):
    """To Kubernetes a date is a string, and so is `=`."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_manifests(file: str) -> list[Json]:
    """The objects in a YAML or JSON file, or with `-` in standard input. Lists are opened."""
    text = _text(file)
    try:
        documents = _parse(text)
        budget = iter(range(_MOST_VALUES))
        return [obj for document in documents for obj in _objects(_plain(document, budget), file)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = "it is a Helm template; render it first" if "{{" in text else error.problem
        raise DocumentError(f"{file}:{line}: {cause}") from None
    except yaml.YAMLError:
        raise DocumentError(f"{file}: it has characters that YAML does not allow") from None
    except ValueError:
        raise DocumentError(f"{file}: it has a value that JSON cannot hold") from None
    except (RecursionError, OverflowError):
        raise DocumentError(f"{file}: its aliases or nesting expand too far") from None


def _text(file: str) -> str:
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            raw = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise DocumentError(f"{file}: {error.strerror}") from None
    if len(raw) > LARGEST_FILE:
        raise DocumentError(f"{file}: it is larger than {LARGEST_FILE // 10**6} MB")
    try:
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        raise DocumentError(
            f"{file}: it is neither UTF-8 nor UTF-16 with a byte order mark"
        ) from None
    return text


def _parse(text: str) -> list[Any]:
    """JSON first: PyYAML refuses its tabs, and misreads its surrogate pairs and exponents."""
    try:
        return [json.loads(text)]
    except json.JSONDecodeError:
        return list(yaml.load_all(text, _Loader))


def _plain(value: Any, budget: Iterator[int]) -> Any:
    """As JSON would have it: aliases expanded, keys that are strings, and 3 for 3.0."""
    if next(budget, None) is None:
        raise OverflowError
    if isinstance(value, dict):
        return {_key(key): _plain(item, budget) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, budget) for item in value]
    if isinstance(value, str):
        value.encode()  # Raises for half of a surrogate pair.
    elif not isinstance(value, int | float | None):
        raise ValueError
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _key(key: object) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)


def _objects(document: Any, file: str) -> Iterator[Json]:
    if isinstance(document, dict) and str(document.get("kind")).endswith("List"):
        document = document.get("items")
    if isinstance(document, list):
        for item in document:
            yield from _objects(item, file)
    elif isinstance(document, dict):
        yield document
    elif document is not None:
        raise DocumentError(f"{file}: it has a document that is not a Kubernetes object")
