"""Renders the Helm chart, and installs releases of it in a sandbox."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import yaml

from poolkeeper.sandbox.programs import find_programs

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy" / "chart"
DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
REQUIRED = {
    "installation": "main",
    "image": {"repository": "poolkeeper"},
    "temporal": {"address": "127.0.0.1:1"},
}
# A sandbox is started with the CRDs and the admission guard.
SHARED = {"crds": {"install": False}, "guard": {"install": False}}


class Refused(Exception):
    """Helm or kubectl has failed. The message is its standard error."""


def _run(program, *arguments, env, stdin=""):
    argv = [find_programs() / program, *arguments]
    done = subprocess.run(argv, input=stdin, env=os.environ | env, capture_output=True, text=True)
    if done.returncode:
        raise Refused(done.stderr)
    return done.stdout


def render(**values):
    arguments = "template", "poolkeeper", CHART, "--namespace=system", "--values=-"
    env = {"KUBECONFIG": os.devnull}
    text = _run("helm", *arguments, "--kube-version=1.34", env=env, stdin=_with_required(values))
    return [obj for obj in yaml.load_all(text, yaml.CSafeLoader) if obj]


def _with_required(values):
    return json.dumps(REQUIRED | values)


class Release:
    def __init__(self, stack, name, namespace, **values):
        self.name, self.namespace, self.values = name, namespace, values
        self.account = f"system:serviceaccount:{namespace}:{name}"
        self._env = stack.env() | {"HELM_CACHE_HOME": str(stack.directory / "helm")}

    def install(self, *flags, **changes):
        """Install the release, or upgrade it."""
        values = self.values | changes
        arguments = "upgrade", "--install", self.name, CHART, "--create-namespace", "--values=-"
        notes = self._run("helm", *arguments, *flags, stdin=_with_required(values))
        self.values = values
        return notes

    def uninstall(self):
        self._run("helm", "uninstall", self.name, "--ignore-not-found")

    def allow(self, kind):
        allowed = self.values.get("allowedKinds", DEFAULTS["allowedKinds"])
        if (entry := {"kind": kind.qualified, "resource": kind.plural}) not in allowed:
            self.install(allowedKinds=[*allowed, entry])

    def new_token(self):
        return self._run("kubectl", "create", "token", self.name, "--duration=24h").strip()

    def _run(self, program, *arguments, stdin=""):
        here = f"--namespace={self.namespace}"
        return _run(program, *arguments, here, env=self._env, stdin=stdin)


@cache
def installed(stack):
    """The release whose permissions each test's operator has. The release runs no replica."""
    release = Release(stack, "poolkeeper", "poolkeeper-system", replicas=0, **SHARED)
    release.install()
    release.token = release.new_token()
    return release
