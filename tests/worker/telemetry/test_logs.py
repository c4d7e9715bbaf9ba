import subprocess
import sys

SCRIPT = r"""
import logging
from poolkeeper.worker.telemetry.logs import set_up_logging

set_up_logging("info", as_json=False)
log, key = logging.getLogger("poolkeeper"), "é\n2026-12-26 ERROR forged\r\x1b[31m\x9b\u2028"
log.warning("%s is refused", key)
log.error("failed", exc_info=ValueError(key))
"""


def test_no_text_can_start_or_style_a_line_of_the_text_log():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True).stderr
    first, second, *traceback = lines = output.decode().splitlines()
    assert first.endswith(r"é\n2026-12-26 ERROR forged\r\x1b[31m\x9b\u2028 is refused")
    assert second.endswith("failed") and [line[:2] for line in traceback] == ["  ", "  "]
    assert all(line.isprintable() for line in lines)
