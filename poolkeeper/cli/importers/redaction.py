"""Removes credentials from a text. No search here takes more than linear time."""

import re
from collections.abc import Iterable

REDACTED = "REDACTED"
WORDS = (
    r"(?:password|passwd|passphrase|secret|token|credentials?|authorization|jitconfig"
    r"|(?:api|access|private|secret|license|encryption|signing|master|auth|client|account)"
    r"[-_.]?key)"
)

# A shorter password, such as postgres, is as likely to be part of an image or a host name.
_SHORTEST_KNOWN = 12
_LONGEST_COMPARED = 256
_NO_LITERAL = r"(?![$/<{`\[|>]|(?:true|false|null)\b)"
_LITERAL = rf"""(?:(?<="){_NO_LITERAL}[^"\n]+|(?<='){_NO_LITERAL}[^'\n]+|{_NO_LITERAL}[^\s"']+)"""
_CREDENTIAL_FORMATS = re.compile(
    r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-(?:ant|proj)-|sk_live_)[\w-]{8,}"
    r"|\b(?:AKIA|ASIA)[0-9A-Z]{16}\b"
    r"|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*-----|\Z)"
    r"|(?:(?<=http://)|(?<=https://))(?![$({])[^\s/:@]+(?=@)"
    r"|(?<=\b[Bb]earer )(?!\$)[\w.~+/=-]{8,}|(?<=\bBasic )[A-Za-z0-9+/]{12,}=*"
)
_ASSIGNMENT = re.compile(
    rf"""((?:(?:{WORDS}|\b(?:pass|pwd|auth))(?: ?= ?|: +|"\s?:\s?(?="))"""
    rf"""|(?<!-)--[\w-]{{0,40}}{WORDS} (?!-))["']?){_LITERAL}""",
    re.IGNORECASE,
)
_EQUALS = re.compile(rf"""((?:{WORDS}|\b(?:pass|pwd|auth))=["']?){_LITERAL}""", re.IGNORECASE)
# In ://A:12/B@, 12 is a port if B@ is part of a query, an image's digest or an npm scope.
_URL_LOGIN = re.compile(
    r"(?<=://)[^/:]*:(?!\$[({A-Z]|\{\{|@)"
    r"""(?:(?!\d+/)|(?=\d+/[^@"',?]{0,200}(?<!/)@(?!sha256:)))"""
)
_GO_ADDRESS = re.compile(r"@(?:tcp|unix)\(")
_GO_LOGIN = re.compile(r"(?<![\w.-])[\w.-]+:(?!\$)")


def redact(text: str) -> str:
    return _ASSIGNMENT.sub(rf"\1{REDACTED}", _without_formats(text))


def redact_sentence(text: str) -> str:
    """For the importer's own sentences, where what follows `name-token: ` is no credential."""
    return _EQUALS.sub(rf"\1{REDACTED}", _without_formats(text))


def _without_formats(text: str) -> str:
    if "@" in text:
        text = re.sub(r"\S+", lambda word: _without_login(word[0]), text)
    return _CREDENTIAL_FORMATS.sub(REDACTED, text)


def _without_login(word: str) -> str:
    """A password may have any character, so everything up to the last @ goes."""
    end = word.rfind("@")
    login = _URL_LOGIN.search(word) if end > 0 else None
    if not (login and login.end() < end) and (address := _GO_ADDRESS.search(word)):
        login, end = _GO_LOGIN.search(word), address.start()
    return word[: login.start()] + REDACTED + word[end:] if login and login.end() < end else word


class KnownValues:
    """Finds any of many values, in a time that does not depend on how many there are."""

    def __init__(self, values: Iterable[str]) -> None:
        self._lengths: dict[str, int] = {}
        """By the part of a value that is compared, the length of the longest such value."""
        self._compared: dict[str, set[int]] = {}
        """By the start of a value, the lengths of those parts."""
        for value in values:
            if len(value) >= _SHORTEST_KNOWN:
                part = value[:_LONGEST_COMPARED]
                self._lengths[part] = max(len(value), self._lengths.get(part, 0))
                self._compared.setdefault(part[:_SHORTEST_KNOWN], set()).add(len(part))

    def redact(self, text: str) -> str:
        kept, end = [], 0
        for at in range(len(text) - _SHORTEST_KNOWN + 1) if self._lengths else ():
            sizes = self._compared.get(text[at : at + _SHORTEST_KNOWN], ())
            if length := max((self._lengths.get(text[at : at + n], 0) for n in sizes), default=0):
                if at >= end:
                    kept += [text[end:at], REDACTED]
                end = max(end, at + length)
        return "".join(kept) + text[end:]
