"""Logging as text, or as one JSON object per line."""

import json
import logging
from datetime import UTC, datetime

from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

from poolkeeper.activities import tracing
from poolkeeper.api.model import timestamp
from poolkeeper.api.names import PoolRef


def set_up_logging(level: str, *, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if as_json else TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("poolkeeper").setLevel(level.upper())
    if as_json:
        logging.captureWarnings(True)
        # Temporal's core would otherwise write its own text to the same stream.
        forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"))
        core = LoggingConfig(LoggingConfig.default.filter, forwarding)
        Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=core)))


class TextFormatter(logging.Formatter):
    """Messages quote what users wrote, so no text of a record may start a line or style one."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:
        return _escaped(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        """Only a traceback has further lines, and they are indented."""
        return "\n  ".join(map(_escaped, super().format(record).split("\n")))


def _escaped(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": timestamp(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        named = (arg for arg in record.args or () if isinstance(arg, PoolRef))
        if ref := next(named, tracing.current_pool.get()):
            line |= {"namespace": ref.namespace, "pool": ref.name}
        if traceparent := tracing.traceparent():
            _, line["trace_id"], line["span_id"], _ = traceparent.split("-")
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)
