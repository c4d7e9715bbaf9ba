"""Splits a shell script into its simple commands."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from poolkeeper.cli.importers.queues.environment import Environment

KEYWORDS = ("if", "then", "else", "do", "while", "until", "{")

# Linux starts no program with a longer argument.
_LONGEST_SCRIPT = 128 * 1024
_OPERATORS = "();<>|&\n"
# shlex would start a comment inside a word, and end it without the newline.
_QUOTED_OR_COMMENT = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|(?<!\S)#[^\n]*""", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_PARAMETER = re.compile(r"\$(\w+)|\$\{([\w.]+)(?::?[-?=][^{}]*)?\}")


def split(script: str) -> Iterator[tuple[list[str], bool]]:
    """Each command's words, and whether it runs in a pipeline or in the background."""
    words: list[str] = []
    here_document, in_pipeline = None, False
    tokens = _tokens(script)
    for token in tokens:
        if not token or token.strip(_OPERATORS):
            words.append(token)
        elif token[-1] in "<>" or token in (">&", "<&"):
            target = next(tokens, "")
            here_document = target.removeprefix("-") if token == "<<" else here_document
        else:
            yield words, in_pipeline or token.strip() in ("|", "|&", "&")
            words, in_pipeline = [], token.strip() in ("|", "|&")
            if here_document and "\n" in token:
                while next(tokens, here_document) != here_document:
                    pass
                here_document = None
    yield words, in_pipeline


def expand(words: list[str], environment: Environment) -> Iterator[str]:
    for word in words:
        text = _PARAMETER.sub(lambda match: environment.value_of(match[1] or match[2]), word)
        # A variable that is a whole word may hold several options.
        yield from (text.split() or [""]) if _PARAMETER.fullmatch(word) else [text]


def _tokens(script: str) -> Iterator[str]:
    if len(script) > _LONGEST_SCRIPT:
        return
    script = _QUOTED_OR_COMMENT.sub(r"\1", script.replace("\r\n", "\n")).replace("\\\n", "")
    lexer = shlex.shlex(
        _SUBSTITUTION.sub(_as_parameter, script), posix=True, punctuation_chars=_OPERATORS
    )
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    # A shell, too, runs the commands that come before an unclosed quote.
    with suppress(ValueError):
        yield from lexer


def _as_parameter(substitution: re.Match[str]) -> str:
    """A command's output as a variable, so that it stays inside its word."""
    text = (substitution[1] or substitution[2] or "").strip()
    if text in ("hostname", "hostname -s"):
        return "${HOSTNAME}"
    return f"${{{text}}}" if re.fullmatch(r"[\w.]+", text) else "${...}"
