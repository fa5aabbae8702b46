# Needs only Python 3.11+ and make. Each target makes the virtual environment that it needs.

PYTHON ?= python3
# Many tests wait on other processes, so more workers than cores is quicker.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(2 * (os.cpu_count() or 1), 12))')
# More arguments for pytest or for the benchmark or soak script: make test ARGS="tests/actors -x"
ARGS ?=
# The tests start hundreds of processes, and each would compile Perdure again.
unexport PYTHONDONTWRITEBYTECODE

USER_ENV := .venv-demo
DEV_ENV := .venv
BENCH_ENV := .venv-bench
DOCS_ENV := .venv-docs

.PHONY: demo test test-slow lint docs bench soak matrix clean

demo: $(USER_ENV)/.ready
	@$(USER_ENV)/bin/perdure demo

test: $(DEV_ENV)/.ready
	$(DEV_ENV)/bin/pytest --numprocesses $(WORKERS) --dist worksteal -m "not slow" $(ARGS)

test-slow: $(DEV_ENV)/.ready
	$(DEV_ENV)/bin/pytest --numprocesses $(WORKERS) --dist worksteal -m slow $(ARGS)

lint: $(DEV_ENV)/.ready
	$(DEV_ENV)/bin/ruff check
	$(DEV_ENV)/bin/ruff format --check
	$(DEV_ENV)/bin/mypy
	$(DEV_ENV)/bin/lint-imports

docs: $(DOCS_ENV)/.ready
	$(DOCS_ENV)/bin/python docs/site/build.py

bench: $(BENCH_ENV)/.ready
	$(BENCH_ENV)/bin/python benchmarks/run.py $(ARGS)

soak: $(DEV_ENV)/.ready
	$(DEV_ENV)/bin/python tests/soak/run.py $(ARGS)

matrix:
	.ci/matrix $(ARGS)

clean:
	rm -rf .venv .venv-* .*_cache .hypothesis build dist
	find . -name __pycache__ -type d -prune -exec rm -rf {} +

$(USER_ENV)/.ready: PROJECT := .
$(DEV_ENV)/.ready: PROJECT := .[dev]
$(BENCH_ENV)/.ready: PROJECT := .[bench]
$(DOCS_ENV)/.ready: PROJECT := .[docs]
$(USER_ENV)/.ready $(DEV_ENV)/.ready $(BENCH_ENV)/.ready $(DOCS_ENV)/.ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Perdure needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	@echo "Installing into $(@D) ..."
	@$(PYTHON) -m venv $(@D)
	@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable "$(PROJECT)"
	@touch $@
