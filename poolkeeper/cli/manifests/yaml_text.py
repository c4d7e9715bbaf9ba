"""YAML as kubectl reads it, which is not quite as PyYAML does.

To kubectl `y` and `1e3` are a boolean and a number, while dates and `12:30` are strings. Values are
built from the parser's events, so that what aliases expand to is counted before it is made.
"""

import copy
import re
from collections.abc import Iterator
from typing import Any

import yaml

from poolkeeper.api.kinds import Json

Location = tuple[str | int, ...]
Lines = dict[Location, int]

VARIABLE = re.compile(r"\$\{[A-Za-z_][^{}\s\"',]*\}")
DEEPEST = 100
TOO_DEEP = f"it is nested more than {DEEPEST} levels deep, counting what its aliases stand for"

_MAY_EXPAND = re.compile(r"\$[{A-Za-z_]")
_MOST_EXPANSION = 2_000_000
_WEIGHT_OF_A_VALUE = 10
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# A variable's braces would end a flow mapping, so the parser sees two noncharacters instead.
_HIDE, _SHOW = str.maketrans("{}", "\ufdd0\ufdd1"), str.maketrans("\ufdd0\ufdd1", "{}")
_KEYWORDS = {
    spelling(word): value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, " ~ null"))
    for word in words.split(" ")
    for spelling in (str.lower, str.title, str.upper)
}
_INTEGER = re.compile(
    r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO]?[0-7]{1,22}|0b[01]{1,64}|0|[1-9]\d{0,18})"
)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_HINTS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "this line or the one before has a no-break space",
    "```": "remove the Markdown fence",
    "// ": "JSON has no comments",
}
_TAG = "tag:yaml.org,2002:"
_KNOWN_TAGS = {"!", "str", "int", "float", "bool", "null", "timestamp", "map", "seq"}


class Unquoted(str):
    """Unquoted text with a `${VARIABLE}`, which may become a number once it is expanded."""


class YamlError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def parse(text: str) -> list[tuple[Any, Lines]]:
    """Each document, with the line of each of its values."""
    hidden = VARIABLE.sub(lambda match: match[0].translate(_HIDE), text)
    try:
        return list(_Builder(yaml.parse(hidden, _Parser)).documents())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = re.sub(r" '[^']{3,}'", "", error.problem or "it is not YAML")
        nearby = "\n".join(text.split("\n")[max(line - 2, 0) : line])
        cause += next((f"; {hint}" for clue, hint in _HINTS.items() if clue in nearby), "")
        if error.context_mark and (start := error.context_mark.line + 1) != line:
            cause += f" ({error.context} from line {start})"
        raise YamlError(line, cause) from None
    except yaml.YAMLError:
        invalid = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, invalid.start() if invalid else 0) + 1
        raise YamlError(line, "it has characters that YAML does not allow") from None


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """Each anchor's value, weight and number of levels."""
        self._lines: Lines = {}
        self._weight = self._expansion = self._deepest = 0

    def documents(self) -> Iterator[tuple[Any, Lines]]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._lines = {}
                yield self._value(next(self._events), ()), self._lines

    def _value(self, event: Any, at: Location) -> Any:
        line, before = event.start_mark.line + 1, self._weight
        self._lines.setdefault(at, line)
        if len(at) > DEEPEST:
            raise YamlError(line, TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), len(at), line)
        if event.tag and event.tag.removeprefix(_TAG) not in _KNOWN_TAGS:
            raise YamlError(line, "it has a !tag, or a value that JSON cannot hold")
        if event.anchor:
            # The weight refuses an alias within its own anchor's value.
            self._anchors[event.anchor] = None, _MOST_EXPANSION + 1, 0
        deepest_outside, self._deepest = self._deepest, len(at)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
            self._weight += len(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*at, index)) for index, item in enumerate(self._members())]
        else:
            value = self._mapping(at)
        self._weight += _WEIGHT_OF_A_VALUE
        if event.anchor:
            self._anchors[event.anchor] = value, self._weight - before, self._deepest - len(at)
        self._deepest = max(self._deepest, deepest_outside)
        return value

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, anchor: str, depth: int, line: int) -> Any:
        if anchor not in self._anchors:
            raise YamlError(line, "an alias has no anchor; quote a value that starts with *")
        value, weight, levels = self._anchors[anchor]
        if depth + levels > DEEPEST:
            raise YamlError(line, TOO_DEEP)
        self._deepest = max(self._deepest, depth + levels)
        self._weight += weight
        self._expansion += weight
        if self._expansion > _MOST_EXPANSION:
            raise YamlError(
                line, f"its aliases expand too far, beyond {_MOST_EXPANSION // 10**6} MB"
            )
        return copy.deepcopy(value)

    def _mapping(self, at: Location) -> Json:
        own: Json = {}
        merged: Json = {}
        for event in self._members():
            line = event.start_mark.line + 1
            if isinstance(event, yaml.CollectionStartEvent):
                raise YamlError(line, "a key is not text; quote a value that starts with {{")
            word = self._value(event, at)
            key = str(word).lower() if isinstance(word, bool) else str(word)
            if key in own:
                first = self._lines[*at, key]
                raise YamlError(line, f"it repeats the key of line {first}; is a --- missing?")
            self._lines[*at, key] = line
            value = self._value(next(self._events), (*at, key))
            if key != "<<":
                own[key] = value
                continue
            for base in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise YamlError(line, "<< can merge only mappings")
                merged |= base
        return merged | own


def _scalar(event: Any) -> Any:
    text: str = event.value.translate(_SHOW)
    if event.tag in ("!", f"{_TAG}str") or (event.style and not event.tag):
        return text
    return Unquoted(text) if _MAY_EXPAND.search(text) else _resolve(text)


def _resolve(text: str) -> Any:
    """What a scalar without quotes means."""
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    digits = text if text.startswith("_") else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
    if _FLOAT.fullmatch(digits) and abs(number := float(digits)) != float("inf"):
        return int(number) if number.is_integer() else number
    return text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        changes = not isinstance(_resolve(text), str) or _MAY_EXPAND.search(text)
        quote = '"' if changes and not isinstance(text, Unquoted) else None
        return self.represent_scalar(f"{_TAG}str", str(text), "|" if "\n" in text else quote)


for _type in (str, Unquoted):
    _Dumper.add_representer(_type, _Dumper.represent_text)


def dump(manifests: list[Json]) -> bytes:
    """In UTF-8, whatever the locale. No line is folded, since a variable in it could be cut."""
    text: str = yaml.dump_all(
        manifests,
        Dumper=_Dumper,
        sort_keys=False,
        explicit_start=True,
        width=2**30,
        allow_unicode=True,
    )
    return text.encode()
