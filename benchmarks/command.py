"""Parses a benchmark's arguments, and runs the benchmark."""

import asyncio
import math
import signal
import sys
from argparse import ArgumentTypeError
from collections.abc import Coroutine


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f"{text} is not above 0")
    return float(text)


def positive_integer(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def run(measuring: Coroutine[None, None, None]) -> None:
    try:
        asyncio.run(measuring)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
