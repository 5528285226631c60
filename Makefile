PYTHON ?= python3.11
BIN := .venv/bin
INSTALLER ?= $(BIN)/pip
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-fast test-all lint wheel servers

install: .venv/.installed

.venv/.installed: setup.py
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALLER) install --quiet --editable ".[dev]"
	touch $@

# The S3 and Azure servers that the object store tests start.
servers: .servers/seaweedfs/bin/weed .servers/azurite/node_modules/.bin/azurite-blob

.servers/seaweedfs/bin/weed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.servers/seaweedfs --channel conda-forge seaweedfs=4.18

.servers/azurite/node_modules/.bin/azurite-blob:
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix .servers/azurite azurite@3.35.0

demo: install
	$(BIN)/hetmatch demo

test: install
	$(PYTEST) -m "not extended"

test-all: install
	$(PYTEST)

test-fast: install
	$(PYTEST) -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: install
	rm -rf build
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
