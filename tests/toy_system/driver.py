"""The toy's registry and busy source. Each write is one SQL statement, and so is atomic."""

import json
import sqlite3
from contextlib import closing

from poolkeeper.activities.errors import ExternalError
from poolkeeper.activities.registries.drivers import Driver
from poolkeeper.activities.registries.entries import Entry, conflict, info_json
from poolkeeper.activities.registries.seams import DrainResult
from poolkeeper.api.model import timestamp

SCHEMA = "CREATE TABLE workers (id PRIMARY KEY, owner, pool, entry, busy, revision INTEGER)"


class ToyRecords:
    poll_seconds = (0.1, 1.0)

    def __init__(self, access, status):
        self._name, self._path = access.name, access.spec.settings.path
        self._owner = f"{access.installation}/{access.namespace}"

    async def list_records(self, pool=None):
        found = {}
        for row in self._run("SELECT * FROM workers WHERE owner = ?", self._owner):
            if pool in (None, row["pool"]):
                found.setdefault(row["pool"], {})[row["id"]] = self._record(row)
        return found

    async def register(self, ref, worker, info, existing):
        entry = info_json(info)
        if existing is None:
            insert = "INSERT OR IGNORE INTO workers VALUES (?, ?, ?, ?, FALSE, 1)"
            self._run(insert, worker, self._owner, ref.name, json.dumps(entry))
            return self._patch(worker, {})
        if existing.state.out_of_service:
            del entry["state"]
        return self._patch(worker, entry, existing.resource_version)

    async def stop_intake(self, ref, worker, worker_id):
        return DrainResult.of(self._patch(worker, {"state": "Draining"}))

    async def report_lost(self, ref, record, now):
        lost = {"state": "Lost", "lostAt": timestamp(now)}
        return self._patch(record.name, lost, record.resource_version)

    async def deregister(self, ref, record):
        delete = "DELETE FROM workers WHERE id = ? AND revision = ?"
        self._run(delete, record.name, record.resource_version)
        if self._run("SELECT id FROM workers WHERE id = ?", record.name):
            raise conflict(record.name)

    async def close(self):
        """No connection outlives its statement, so there is nothing to close."""

    def _patch(self, worker, fields, revision=None):
        """Merge fields into a worker's entry. With a `revision`, only if it is unchanged."""
        update = """UPDATE workers SET entry = json_patch(entry, ?), revision = revision + 1
                    WHERE id = ? AND revision = coalesce(?, revision) RETURNING *"""
        if not (rows := self._run(update, json.dumps(fields), worker, revision)):
            raise conflict(worker)
        return self._record(rows[0])

    def _record(self, row):
        identity = {"id": row["id"], "pool": row["pool"], "revision": str(row["revision"])}
        fields = json.loads(row["entry"]) | identity
        if "lostAt" in fields:  # A drain that arrives late must not undo the loss.
            fields["state"] = "Lost"
        entry = Entry.model_validate_json(json.dumps(fields))
        return entry.record(self._name, busy=bool(row["busy"]), oldest_claim=None)

    def _run(self, statement, *values):
        try:
            with closing(sqlite3.connect(self._path, isolation_level=None)) as database:
                database.row_factory = sqlite3.Row
                return database.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise ExternalError("RegistryUnreachable", f"{self._path}: {error}") from None


DRIVER = Driver(connect=ToyRecords)
