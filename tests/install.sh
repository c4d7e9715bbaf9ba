#!/bin/sh
set -eu
url="git+file://$(git rev-parse --show-toplevel)"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$PYTHON" -m venv from-git
# An older pip refuses `NAME[EXTRA] @ URL` for a URL without a host, so the extra is added after.
from-git/bin/pip install --quiet "$url"
from-git/bin/pip install --quiet "poolkeeper[demo]"
from-git/bin/poolkeeper demo </dev/null

from-git/bin/pip wheel --quiet --no-deps --wheel-dir dist "$url"
"$PYTHON" -m venv from-wheel
from-wheel/bin/pip install --quiet dist/*.whl
# Without the extra, the demo leaves Celery out.
from-wheel/bin/poolkeeper demo --full </dev/null

# The image's steps, without an engine: its build context, its build step, and its entry point.
git -c advice.detachedHead=false clone --quiet "${url#git+}" clone
mkdir context
(cd clone && sed -n 's/^!//p' .dockerignore | tar -cf - -T -) | tar -xf - -C context
(cd context && sh deploy/build.sh "$scratch/image")
rm -r context
confined="sh clone/tests/support/confined.sh"
$confined true || { echo "No user namespaces here: the entry point runs unconfined."; confined=; }
$confined image/bin/poolkeeper crds | cmp - clone/deploy/crds.yaml
image/bin/python -c "import kombu.transport.pyamqp, kombu.transport.redis"
for command in run doctor; do
  # Each loads all its modules before it looks for the cluster.
  KUBECONFIG=missing $confined image/bin/poolkeeper $command 2>&1 | grep "missing: no such file"
done
