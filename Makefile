PYTHON ?= python3
PORT ?= 8080
MINUTES ?= 60
JOBS ?= 2
export STRIDE ?= 1
EVERY ?= 1
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
# Most installed modules are never imported. The rest are compiled on first use, and must not be compiled anew each time.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/python -m pytest
CORE_TESTS := $(addprefix tests/,api cli columns corpus curation exports fetch imaging migration review sources spec steps store upkeep)

.PHONY: demo up test test-slow test-scheduler test-models test-frameworks test-browser test-azure test-stack test-installs test-oldest test-faults test-histories test-peers lint hooks docs site screenshots bench clean

demo: .venv/.core
	@$(BIN)/python -m demo build

up: .venv/.core
	@exec $(BIN)/python -m demo up $(PORT)

test: .venv/.dev
	$(PYTEST) -n $(JOBS) --dist loadgroup

# Corpora through many builds, the same tests with the store on S3, and the manual's examples.
test-slow: .venv/.dev
	$(PYTEST) -n $(JOBS) --dist loadgroup -m "(slow or scenario) and not faults and not models"

# Whole DAG runs under a running Airflow.
test-scheduler: .venv/.dev
	$(PYTEST) -m scheduler tests/airflow

# Real models, from the Hugging Face Hub: about 2.5 GB.
test-models: .venv/.dev
	$(PYTEST) -m models tests/models

# Lightning, Accelerate and the Hugging Face Trainer, in one process and in two.
test-frameworks: .venv/.dev
	$(PYTEST) -m frameworks tests/frameworks

# Needs chromium on PATH.
test-browser: .venv/.dev .venv/fab/.ready
	$(PYTEST) -m browser tests/browser

# Needs azurite-blob on PATH, from the npm package azurite.
test-azure: .venv/.dev
	$(PYTEST) -m azure tests/clouds

# Needs PostgreSQL, redis-server, weed and docker-compose, which .ci/run installs.
test-stack: .venv/.dev
	$(PYTEST) -m stack tests/stack

# The oldest and the newest Airflow and the reader, each installed afresh. Needs git, Azurite and the package index.
test-installs: .venv/.dev .venv/torch/.ready
	$(PYTEST) -m installs tests/installs

# The core's tests, on Airflow 3.1.0 and the libraries of its day. Left out: the tests that need transformers or
# another peer, and upkeep, which uses no further library.
test-oldest: .venv/oldest/.ready
	.venv/oldest/bin/python -m pytest -n $(JOBS) --dist loadgroup --stride $(STRIDE) --every $(EVERY) $(CORE_TESTS) \
		-m "not slow and not faults and not histories and not scheduler" --ignore tests/sources/test_source_package.py \
		-k "not (open_clip or mlcroissant or any_history_gives or test_upkeep or test_takedown or test_gc or test_faults)"

# Damage to every kind of file, kills, and a failure at every write of a build, gc, purge, repair and pull.
test-faults: .venv/.dev
	$(PYTEST) -n $(JOBS) -m faults

# New random histories of builds, upkeep and damage. SEED=n repeats one that failed.
test-histories: .venv/.dev
	MINUTES=$(MINUTES) $(PYTEST) -m histories -s

# Compares with the scripts that prep-ops replaces; see docs/switching.md.
test-peers: .venv/.dev
	PREP_OPS_PEERS="$(PEERS)" $(PYTEST) -m peers

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

hooks: .venv/.dev
	$(BIN)/pre-commit install

docs: .venv/.dev
	$(BIN)/python -m tests.manual.reference

site: .venv/.dev
	rm -rf build/manual && mkdir -p build/manual
	cp -r --parents *.md docs dags/example_on_publish.py build/manual
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "To read and search it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory build/site"

# Needs chromium on PATH.
screenshots: .venv/.dev
	$(BIN)/python -m tests.manual.screenshots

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

.venv/fab/.ready: tests/browser/requirements-fab.txt | .venv/.core
	$(PIP) --no-deps --upgrade --target .venv/fab -r $<
	@touch $@

# A torch that other environments borrow.
.venv/torch/.ready: | .venv/.core
	$(PIP) --upgrade --target .venv/torch torch==2.13.0
	@touch $@

.venv/oldest/.ready: .venv/.dev .venv/torch/.ready
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python --seed .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --exclude-newer 2025-09-26 apache-airflow==3.1.0 -e ".[amazon]" \
		setuptools hypothesis polars "moto[server]" pytest pytest-timeout pytest-xdist trustme webdataset
	echo "$(CURDIR)/.venv/torch" > "$$(echo .venv/oldest/lib/*/site-packages)/torch.pth"
	@touch $@

clean:
	[ ! -L .demo/airflow/postgres ] || rm -rf "$$(readlink .demo/airflow/postgres)"
	rm -rf .venv .demo .bench build dist
