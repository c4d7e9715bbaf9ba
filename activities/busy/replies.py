"""What a busy probe's reply means."""

import math
import re

from poolkeeper.activities.errors import ExternalError
from poolkeeper.api.drain import LABEL_MATCHER

_WORDS = {"true": 1.0, "false": 0.0}
_MOST_JOBS = 1_000_000


def count_jobs(body: bytes, metric: str | None) -> int:
    """Raises `ExternalError` unless the reply says busy or idle. The error quotes none of it."""
    text = body.decode("utf-8-sig", errors="replace")
    values = _samples(text, metric) if metric else [_number(text.strip().lower())]
    if not all(0 <= value < math.inf for value in values):
        raise _invalid("a number that is negative or not finite")
    return math.ceil(min(sum(values), _MOST_JOBS))


def _number(text: str) -> float:
    try:
        return _WORDS[text] if text in _WORDS else float(text)
    except ValueError:
        raise _invalid("neither a number, true nor false") from None


def _samples(page: str, metric: str) -> list[float]:
    from prometheus_client.parser import text_string_to_metric_families  # Slow to import.

    name, _, selector = metric.partition("{")
    # The parser is slow, and a page may have thousands of other lines.
    lines = re.findall(rf"^[ \t]*{re.escape(name)}[{{ \t].*", page, re.MULTILINE)
    try:
        families = list(text_string_to_metric_families("\n".join(lines)))
    except (ValueError, IndexError):
        raise _invalid(f"a line for {name} that is not in Prometheus' format") from None
    matchers = re.findall(LABEL_MATCHER, selector)
    values = [
        sample.value
        for family in families
        for sample in family.samples
        if all((sample.labels.get(key, "") == value) == (op == "=") for key, op, value in matchers)
    ]
    # A metric with labels has no series until its first job. A mistyped selector matches none.
    if not values and (lines or f"# TYPE {name} " not in page):
        raise _invalid(f"no sample of {metric}")
    return values


def _invalid(what: str) -> ExternalError:
    return ExternalError("InvalidReply", f"the probe answered with {what}")
