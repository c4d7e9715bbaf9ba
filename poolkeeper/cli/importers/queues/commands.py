"""Finds the programs that a container runs, inside shells and wrappers."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from poolkeeper.cli.importers.fields import Field
from poolkeeper.cli.importers.queues import shell
from poolkeeper.cli.importers.queues.environment import Environment

_SHELLS = ("sh", "bash", "ash", "dash", "zsh")
_DEEPEST_SHELL = 4
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


@dataclass(frozen=True)
class _Wrapper:
    """A program that runs the rest of its arguments as a command."""

    name: str
    """A regular expression."""
    subcommand: str | None = None
    valued: str = ""
    """The options that take the next word as their value."""
    operands: int = 0
    """How many words of its own come before the command."""


_WRAPPERS = (
    _Wrapper("|".join(map(re.escape, ("exec", "export", *shell.KEYWORDS)))),
    _Wrapper("nohup|ddtrace-run|catatonit|.{0,40}entrypoint.{0,40}"),
    _Wrapper(r"(python|pypy)[\d.]*", valued="-W -X"),
    _Wrapper("j?ruby", valued="-I -r"),
    _Wrapper("bundler?|rbenv", "exec"),
    _Wrapper("poetry|pipenv|pdm|hatch", "run", "-C --directory -P --project"),
    _Wrapper(
        "uv", "run", "--directory --project --package --extra --group --with --env-file -p --python"
    ),
    _Wrapper("conda|mamba|micromamba", "run", "-n --name -p --prefix"),
    _Wrapper("newrelic-admin", "run-program"),
    _Wrapper(
        "opentelemetry-instrument",
        valued="--service_name --traces_exporter --metrics_exporter --logs_exporter",
    ),
    _Wrapper("tini(-static)?", valued="-p -e"),
    _Wrapper("dumb-init", valued="-r --rewrite"),
    _Wrapper("env", valued="-u --unset -C --chdir"),
    _Wrapper("nice", valued="-n"),
    _Wrapper("gosu|su-exec", operands=1),
    _Wrapper(r"wait-for(-it)?(\.sh)?", valued="-t --timeout", operands=1),
)


@dataclass(frozen=True)
class Command:
    program: str
    """The program's name, without its folder."""
    arguments: list[str]
    environment: Environment
    under_shell: bool
    """Whether a shell may stay as the program's parent."""

    def option(self, short: str, long: str) -> str | None:
        """The last value that the option is given."""
        value = None
        for word, following in zip(self.arguments, [*self.arguments[1:], None], strict=False):
            if word in (short, long):
                value = following
            elif word.startswith(f"{long}="):
                value = word.partition("=")[2]
            elif word.startswith(short):
                value = word.removeprefix(short)
        return value

    def subcommand(self, valued: str = "") -> str | None:
        """The first argument that is neither an option nor the value of one of these options."""
        rest = deque(self.arguments)
        _skip_options(rest, valued)
        return rest[0] if rest else None


def commands(container: Field, environment: Environment) -> Iterator[Command]:
    """Read each command before asking for the next, since a script may change the environment."""
    words = [str(word.value) for part in ("command", "args") for word in container[part]]
    return _unwrap([environment.expand(word) for word in words], environment, False, 0)


def _unwrap(
    words: list[str], environment: Environment, under_shell: bool, depth: int
) -> Iterator[Command]:
    rest = deque(words)
    while rest:
        word = rest.popleft()
        program = word.rpartition("/")[2]
        if assignment := _ASSIGNMENT.fullmatch(word):
            environment.values[assignment[1]] = assignment[2]
        elif program in _SHELLS:
            options = _skip_options(rest, "-o -eo -euo -exo -euxo -O")
            if not any(re.fullmatch("-[A-Za-z]+", o) and "c" in o for o in options):
                continue
            if rest and depth < _DEEPEST_SHELL:
                yield from _in_script(rest.popleft(), list(rest), environment, under_shell, depth)
            return
        elif not _skip_wrapper(program, rest):
            yield Command(program, list(rest), environment, under_shell)
            return


def _in_script(
    script: str, parameters: list[str], environment: Environment, under_shell: bool, depth: int
) -> Iterator[Command]:
    environment.values |= {str(index): word for index, word in enumerate(parameters[:10])}
    passed_on = parameters[1:]
    for written, is_forked in shell.split(script):
        words = list(shell.expand(written, environment))
        if words[-1:] == ["$@"]:
            words[-1:], passed_on = passed_on, []
        first = next((w for w in words if w not in shell.KEYWORDS and "=" not in w), None)
        stays = under_shell or is_forked or first != "exec"
        yield from _unwrap(words, environment, stays, depth + 1)


def _skip_wrapper(program: str, rest: deque[str]) -> bool:
    """Whether the program is a wrapper. If it is, its own arguments are removed."""
    wrapper = next((row for row in _WRAPPERS if re.fullmatch(row.name, program)), None)
    if wrapper is None:
        return False
    _skip_options(rest, wrapper.valued)
    if wrapper.subcommand and (not rest or rest.popleft() != wrapper.subcommand):
        rest.clear()
    for _ in range(min(wrapper.operands, len(rest))):
        rest.popleft()
    _skip_options(rest, wrapper.valued)
    return True


def _skip_options(rest: deque[str], valued: str) -> list[str]:
    options = []
    while rest and rest[0].startswith("-"):
        options.append(rest.popleft())
        if rest and options[-1] in valued.split():
            rest.popleft()
    return options
