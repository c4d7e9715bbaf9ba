#!/bin/sh
set -eu
url="git+file://$(git rev-parse --show-toplevel)"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$PYTHON" -m venv from-git
from-git/bin/pip install --quiet "$url"
from-git/bin/poolkeeper demo </dev/null

from-git/bin/pip wheel --quiet --no-deps --wheel-dir dist "$url"
"$PYTHON" -m venv from-wheel
from-wheel/bin/pip install --quiet dist/*.whl
from-wheel/bin/poolkeeper demo </dev/null
