PYTHON ?= python3
BIN := .venv/bin

# Tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

# Opening an embedded store mostly waits for fsync, so tests use tmpfs if it has 2 GB free.
TMPFS := $(shell df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 2000000 { print "/dev/shm" }')
test test-lowest test-newest: export PYTEST_DEBUG_TEMPROOT ?= $(TMPFS)
test test-lowest test-newest: export PYTEST_ADDOPTS += -o tmp_path_retention_policy=failed

.PHONY: demo test test-slow test-lowest test-newest lint corpus interop simulate fuzz bench

demo: .venv/installed
	$(BIN)/syncd sync examples/catalog --to ./store
	$(BIN)/syncd query ./store - --format table < examples/prices.rq

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m 'slow and not interop'

# The second install adds the test tools, and keeps the versions that the first one resolved.
test-lowest: .venv/installed-dev
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install -q --python .venv-lowest --resolution lowest-direct -r pyproject.toml --extra kafka
	$(BIN)/uv pip install -q --python .venv-lowest -e '.[test]'
	.venv-lowest/bin/pytest -q -n 2

# conda-forge's newest Python, with the newest version of each dependency.
test-newest:
	rm -rf .venv-newest
	micromamba create -q -y -p $(CURDIR)/.venv-newest -c conda-forge python pip
	.venv-newest/bin/python --version
	.venv-newest/bin/python -m pip install -q -e '.[test]'
	.venv-newest/bin/pytest -q -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry .

# Public patch files and the W3C N-Quads suites: see docs/development.md.
corpus: .venv/installed-dev
	$(BIN)/pytest -q -m corpus

interop: .venv/installed-dev
	$(BIN)/python -m tests.servers install
	$(BIN)/pytest -q -n 2 --dist loadfile -m interop

simulate: .venv/installed-dev
	$(BIN)/python -m tests.simulation 10000

fuzz: .venv/installed-dev
	$(BIN)/pip install -q atheris
	$(BIN)/python -m tests.fuzz -max_total_time=600

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.catch_up
	$(BIN)/python -m benchmarks.reading
	$(BIN)/python -m benchmarks.ldes

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed
