PYTHON ?= python3
PORT ?= 8080
MINUTES ?= 60
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest

.PHONY: demo up test test-scheduler test-browser test-stack test-faults test-histories test-peers lint docs bench clean

demo: .venv/.core
	@$(BIN)/python -m demo build

up: .venv/.core
	@exec $(BIN)/python -m demo up $(PORT)

test: .venv/.dev
	$(PYTEST) -n 2 --dist loadgroup

# Whole DAG runs under a running Airflow.
test-scheduler: .venv/.dev
	$(PYTEST) -m scheduler

# Needs chromium on PATH.
test-browser: .venv/.dev
	$(PYTEST) -m browser

# Needs PostgreSQL, redis-server, weed and docker-compose; see docs/operations.md.
test-stack: .venv/.dev
	$(PYTEST) -m stack

# Damage to every kind of file, kills, and a failure at every write of a build, gc, purge, repair and pull.
test-faults: .venv/.dev
	$(PYTEST) -n 2 -m faults

# New random histories of builds, upkeep and damage. SEED=n repeats one that failed.
test-histories: .venv/.dev
	MINUTES=$(MINUTES) $(PYTEST) -m histories -s

# Compares with the scripts that prep-ops replaces; see docs/migrating.md.
test-peers: .venv/.dev
	PREP_OPS_PEERS="$(PEERS)" $(PYTEST) -m peers

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python -m tests.manual.reference

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

.venv/.core: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "prep-ops needs Python 3.11 or later; set PYTHON")'
	$(PYTHON) -m venv .venv
	$(PIP) -r requirements.txt -e .
	@touch $@

.venv/.dev: .venv/.core requirements-dev.txt
	$(PIP) -r requirements.txt -r requirements-dev.txt
	@touch $@

clean:
	rm -rf .venv .demo .bench build dist
