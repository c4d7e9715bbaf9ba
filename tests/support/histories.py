"""Records the histories and statuses that tests/upgrades opens."""

import json
import os
import socket
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "upgrades" / "histories"
_MOST_EVENTS = 160


async def record(handle, case=""):
    """Save the workflow's history, but only if RECORD_HISTORIES names a release."""
    if not (release := os.environ.get("RECORD_HISTORIES")):
        return
    events = (await handle.fetch_history()).to_json_dict()["events"]
    if len(events) > _MOST_EVENTS:
        tasks = [n for n, e in enumerate(events) if "workflowTaskScheduledEventAttributes" in e]
        events = events[: max(n for n in tasks if n <= _MOST_EVENTS)]
    workflow = events[0]["workflowExecutionStartedEventAttributes"]["workflowType"]["name"]
    lines = ",\n".join(json.dumps(event, separators=(",", ":")) for event in events)
    lines = lines.replace(f"@{socket.gethostname()}", "@host")
    (FOLDER / f"{workflow}-{release}{case}.json").write_text(f'{{"events":[\n{lines}\n]}}\n')


async def record_status(pool, name):
    if release := os.environ.get("RECORD_HISTORIES"):
        text = json.dumps(await pool.status(), indent=1, sort_keys=True)
        (FOLDER.with_name("statuses") / f"{name}-{release}.json").write_text(f"{text}\n")
