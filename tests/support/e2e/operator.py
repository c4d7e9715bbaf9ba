"""The operator as a real process, whose Kubernetes traffic goes through the test's proxy."""

import asyncio
import re

import aiohttp

from support.forking import poolkeeper_command
from support.waiting import eventually


def operator_env(stack, kubeconfig):
    # Loading the system's certificate authorities would be a tenth of an operator's work.
    return {"KUBECONFIG": str(kubeconfig), "SSL_CERT_FILE": str(stack.clusters[0].ca_file)}


class Operator:
    def __init__(self, stack, name, kubeconfig, flags):
        self._stack, self._name, self._kubeconfig = stack, name, kubeconfig
        # No resync within a test, so that a resync cannot make the test pass by accident.
        self._flags = ["--resync=1h", "--http-address=127.0.0.1:0", *flags]
        self._earlier_logs = 0
        self.service = None

    async def start(self, *flags, ready=True, env=None, command=None):
        self._earlier_logs = len(self.log)
        argv = [*(command or poolkeeper_command()), "run", *self._flags, *flags]
        env = {**operator_env(self._stack, self._kubeconfig), **(env or {})}
        self.service = self._stack.spawn(self._name, argv, env)
        self.address = await eventually(self._address)
        if ready:
            await eventually(self.is_ready)

    async def stop(self):
        return await asyncio.to_thread(self.service.stop)

    async def kill(self):
        await asyncio.to_thread(self.service.kill)

    @property
    def log(self):
        return self.service.log.read_text() if self.service else ""

    async def resyncs(self, n):
        """Wait for `n` resyncs. This needs `--log-level=debug`."""
        before = self.log.count("Resynced")
        await eventually(lambda: self.log.count("Resynced") >= before + n)

    async def probe(self, path):
        async with aiohttp.request("GET", f"http://{self.address}{path}") as response:
            return response.status, await response.text()

    async def is_ready(self):
        return (await self.probe("/readyz"))[0] == 200

    def _address(self):
        if not self.service.running:
            raise RuntimeError(f"the operator has exited:\n{self.log}")
        found = re.search(r"/readyz on ([\d.:]+)", self.log[self._earlier_logs :])
        return found and found[1]
