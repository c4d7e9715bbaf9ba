#!/bin/sh
# Installs the source in this folder into a new environment at $1. This is the image's only
# build step. It is a separate script so that it can be tested without a container engine.
set -eu
"${PYTHON:-python3}" -m venv "$1"
"$1/bin/pip" install --quiet --no-cache-dir --constraint requirements-dev.txt ".[celery]"
# Only the sandbox needs py-rattler, to download its programs.
"$1/bin/pip" uninstall --quiet --yes py-rattler pip setuptools
