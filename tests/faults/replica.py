"""One replica of the operator: a real process, with a relay of its own to the API server."""

import asyncio
import json
import signal

from poolkeeper.sandbox.processes.reaper import Identity
from support.remote import kubeconfig_for

# With no resync, a sweep cannot make up for a lost event. Each further kind would cost a watch.
_FLAGS = "--resync=1h", "--allow-kind=ConfigMap"


class Replica:
    def __init__(self, trial, relay, number):
        self._trial, self.relay = trial, relay
        self.log = trial.folder / f"operator-{number}.log"
        self._kubeconfig = trial.folder / f"operator-{number}.kubeconfig"
        self._process = None

    @property
    def running(self):
        return self._process is not None

    async def start(self):
        trial, rig = self._trial, self._trial.rig
        self._kubeconfig.write_text(
            kubeconfig_for(self.relay.url, rig.local.cluster, {"token": rig.release.token})
        )
        flags = "installation", "namespace", "operator-namespace"
        order = {
            "arguments": ["run", *_FLAGS, *(f"--{f}={trial.namespace}" for f in flags)],
            "env": {"KUBECONFIG": str(self._kubeconfig)},
            "log": str(self.log),
            "bug": trial.plan.bug,
        }
        reader, writer = await asyncio.open_unix_connection(rig.nursery)
        writer.write(json.dumps(order).encode() + b"\n")
        self._process = Identity.of(int(await reader.readline()))
        self._ended = asyncio.create_task(self._outlive(reader, writer))

    async def kill(self):
        if process := self._process:
            self._process = None
            process.signal(signal.SIGKILL)
            await self._ended

    def freeze(self):
        self._process.signal(signal.SIGSTOP)

    def thaw(self):
        self._process.signal(signal.SIGCONT)

    async def _outlive(self, reader, writer):
        await reader.read()
        writer.close()
        if self._process:
            self._trial.oracle.note_exit(self)
