PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed

.PHONY: install demo test faults quick lint format manifests docs bench test-install

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	touch $@

demo: $(INSTALLED)
	@$(BIN)/poolkeeper demo $(ARGS)

# Each test process starts a sandbox of its own, of about 2 GB.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

faults: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m faults $(ARGS)

quick: $(INSTALLED)
	$(BIN)/pytest tests/api tests/plan tests/workflows tests/worker tests/activities tests/upgrades \
		tests/docs --ignore tests/activities/registries $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

manifests: $(INSTALLED)
	$(BIN)/python -m poolkeeper.api.manifests deploy
	$(BIN)/python docs/generate.py

# Builds the manual into site/, and fails on a dead link or anchor.
docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

BENCHMARKS ?= reaction burst fleet large_pool soak actions chart routing one_shot claims remote_deletion

bench: $(INSTALLED)
	for name in $(BENCHMARKS); do PYTHONPATH=tests $(BIN)/python benchmarks/$$name.py $(ARGS) || exit; done

# Installs the last commit as a user would, from a wheel and from a git URL, and runs the demo.
test-install:
	PYTHON=$(PYTHON) sh tests/install.sh
