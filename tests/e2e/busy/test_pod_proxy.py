"""Probes through a real API server's proxy, which refuses the sandbox's loopback pod addresses.

The test therefore runs itself again in a network namespace, where it can give a pod another one.
"""

import os
import shutil
import subprocess
import sys

import pytest
from aiohttp import web

from poolkeeper.api.kinds import POD
from poolkeeper.sandbox.node.names import IGNORE
from poolkeeper.sandbox.observer import is_ending
from poolkeeper.sandbox.programs import find_programs
from support.queues.endpoints import Endpoints
from support.queues.pools import workers_shown
from support.waiting import eventually

pytestmark = pytest.mark.extended

ADDRESS = "192.0.2.7"
INSIDE = "POOLKEEPER_TEST_NETWORK_NAMESPACE"


async def probe_through_the_proxy(harness):
    await harness.operator.start("--pod-proxy")
    harness.may_be_refused = True
    async with Endpoints() as endpoints:
        await endpoints.listen(ADDRESS)
        pool = await harness.settled_pool()
        (pod,) = await pool.pods()
        await pool.annotate(pod, IGNORE, "true")
        status = {"podIP": ADDRESS, "podIPs": [{"ip": ADDRESS}]}
        await harness.patch(POD, pod, {"status": status}, "status")
        probe = {"port": endpoints.port, "path": "/busy?queue=a"}
        await pool.edit(replicas=0, drain={"busyProbe": probe, "stopIntake": probe})
        await pool.condition("Progressing", saying=["needs the right pods/proxy"])
        assert endpoints.calls == []

        endpoints.replies[ADDRESS] = lambda: web.Response(status=302, headers={"Location": "/"})
        await harness.kubectl(
            "create", "role", "proxy", "--verb=get,create", "--resource=pods/proxy"
        )
        await harness.kubectl(
            "create", "rolebinding", "proxy", "--role=proxy", f"--user={harness.release.account}"
        )
        await pool.condition("Progressing", saying=["status 302"])
        endpoints.replies[ADDRESS] = "1"
        await workers_shown(pool, "Busy")
        endpoints.replies[ADDRESS] = "0"
        await pool.in_state(pod, "Draining")
        await eventually(lambda: is_ending(harness.pod_history.states[pod["metadata"]["name"]][-1]))
        assert endpoints.posts() == [ADDRESS]


if os.environ.get(INSIDE):
    test_inside_the_namespace = probe_through_the_proxy
else:

    def test_a_probe_needs_the_right_to_use_the_proxy_and_follows_no_redirect(tmp_path):
        find_programs()  # Nothing can be downloaded from inside.
        unshare = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
        if not shutil.which("ip") or subprocess.run([*unshare, "true"]).returncode:
            pytest.skip("needs ip on PATH, and network namespaces")
        script = f'ip link set lo up && ip address add {ADDRESS}/32 dev lo && exec "$@"'
        again = [
            sys.executable,
            "-m",
            "pytest",
            __file__,
            f"--basetemp={tmp_path}",
            "-pno:cacheprovider",
        ]
        env = os.environ | {INSIDE: "1"}
        result = subprocess.run(
            [*unshare, "sh", "-c", script, "sh", *again], env=env, capture_output=True, text=True
        )
        assert "1 passed" in result.stdout and result.returncode == 0, result.stdout + result.stderr
