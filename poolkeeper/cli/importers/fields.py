"""Reads an input object field by field, so that no field is dropped silently.

A converter gets values only through a `Field`, which records each one that is taken or explained.
The importer reports all other fields afterwards, including those that no converter knows.
"""

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partialmethod
from typing import Any, NoReturn

from poolkeeper.api.kinds import Json
from poolkeeper.cli.importers.notes import Level, Note
from poolkeeper.cli.importers.redaction import redact
from poolkeeper.cli.manifests.documents import Document
from poolkeeper.cli.manifests.yaml_text import VARIABLE, Location

NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_DURATION = re.compile(r"0|([0-9]{1,6}(\.[0-9]{1,9})?(ns|us|ms|s|m|h))+")


class Unconvertible(Exception):
    def __init__(self, note: Note) -> None:
        super().__init__(note.text)
        self.note = note


def is_variable(value: Any) -> bool:
    """Whether the value has a shell variable, and so cannot be validated."""
    return isinstance(value, str) and bool(VARIABLE.search(value) or re.match(r"\$[A-Z_]", value))


def field_path(at: Location) -> str:
    parts = (
        f".{part}"
        if isinstance(part, str) and re.fullmatch(r"[\w-]+", part)
        else f"[{redact(str(part))}]"
        for part in at
    )
    return "".join(parts).removeprefix(".")


@dataclass
class FieldUsage:
    """Which of one document's fields have been handled, and the notes about them."""

    document: Document
    subject: str
    handled: set[Location] = field(default_factory=set)
    opened: set[Location] = field(default_factory=set)
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class Field:
    usage: FieldUsage
    at: Location
    value: Any
    """For decisions only. A value for the output must come from `take` or a typed reader."""

    def __bool__(self) -> bool:
        return self.value not in (None, "", [], {})

    def __getitem__(self, key: str) -> "Field":
        self._open(dict, "a mapping")
        return Field(self.usage, (*self.at, key), self.value.get(key) if self else None)

    def __iter__(self) -> Iterator["Field"]:
        self._open(list, "a list")
        for index, item in enumerate(self.value or ()):
            yield Field(self.usage, (*self.at, index), item)

    def members(self) -> dict[str, "Field"]:
        self._open(dict, "a mapping")
        return {key: self[key] for key in self.value or ()}

    def take(self) -> Any:
        self.usage.handled.add(self.at)
        return copy.deepcopy(self.value)

    def text(self) -> str | None:
        if isinstance(self.value, dict | list | bool | float) and self:
            self.refuse("must be text")
        value = self.take()
        return (value if isinstance(value, str) else str(value)) if self else None

    def required(self) -> str:
        return self.text() or self.refuse("is missing")

    def name(self) -> str | None:
        text = self.text()
        if text and not (is_variable(text) or NAME.fullmatch(text)):
            self.refuse("must be a Kubernetes name, of lower-case letters, digits, - and .")
        return text

    def number(self) -> int | str | None:
        value = self.take()
        if not self or is_variable(value):
            return value or None
        if not re.fullmatch(r"[0-9]{1,9}", str(value)):
            self.refuse("must be a whole number, and not negative")
        return int(value)

    def flag(self, default: bool) -> bool:
        if self and str(self.value).lower() not in ("true", "false"):
            self.refuse("must be true or false, since the pool's layout depends on it")
        return str(self.take()).lower() == "true" if self else default

    def duration(self) -> str | None:
        text = self.text()
        if text and not (is_variable(text) or (_DURATION.fullmatch(text) and len(text) <= 32)):
            self.refuse("must be a duration such as 90s, 15m or 1h30m")
        return text

    def mapping(self) -> Json:
        self._open(dict, "a mapping")
        return self.take() or {}

    def mappings(self) -> list[Json]:
        return [item.mapping() for item in self]

    def drop(self, advice: str) -> None:
        if self and not self._is_handled():
            self.note_dropped(advice)
        self.take()

    def note(self, level: Level, text: str) -> None:
        self.usage.notes.append(self._new_note(level, text))

    todo = partialmethod(note, Level.TODO)
    warn = partialmethod(note, Level.WARNING)
    note_dropped = partialmethod(note, Level.DROPPED)

    def refuse(self, cause: str) -> NoReturn:
        raise Unconvertible(self._new_note(Level.ERROR, cause))

    def leftovers(self) -> Iterator["Field"]:
        """The outermost fields of which nothing was taken or explained."""
        if self.at in self.usage.handled or self.value is None:
            return
        if self.at not in self.usage.opened:
            yield self
        elif self:
            for child in self if isinstance(self.value, list) else self.members().values():
                yield from child.leftovers()

    def strings(self) -> Iterator["Field"]:
        """Every string at any depth. None is recorded as handled."""
        if isinstance(self.value, str):
            yield self
        elif isinstance(self.value, dict | list):
            pairs = self.value.items() if isinstance(self.value, dict) else enumerate(self.value)
            for key, item in pairs:
                yield from Field(self.usage, (*self.at, key), item).strings()

    def _open(self, shape: type, name: str) -> None:
        if self and not isinstance(self.value, shape):
            self.refuse(f"must be {name}")
        self.usage.opened.add(self.at)

    def _is_handled(self) -> bool:
        return any(self.at[:length] in self.usage.handled for length in range(len(self.at) + 1))

    def _new_note(self, level: Level, text: str) -> Note:
        position = self.usage.document.position(self.at)
        text = f"{field_path(self.at)}: {text}" if self.at else text
        return Note(level, position, self.usage.subject, text)


def either(*spellings: Field) -> Field:
    """The first of the alternative fields that is set. Any other is reported as unhandled."""
    return next(filter(None, spellings), spellings[0])
