# Each target fills .venv with what it needs, so a fresh clone needs only Python 3.11+ and make.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
# The version that the tests and figures are for. Users get the range in pyproject.toml.
TORCH := torch==2.13.0

.PHONY: demo test test-bounds lint bench

demo: .venv/.has-base
	$(BIN)/fenchel demo

test: .venv/.has-dev
	$(BIN)/pytest --numprocesses auto --quiet

# Kernels do not check bounds, so the contract is also run on ones that do.
test-bounds: .venv/.has-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest --numprocesses auto --quiet -k "not portable" \
		tests/contract/test_rules.py tests/functional/test_entmax.py

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(SUITES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-base: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(PIP) $(TORCH)
	$(PIP) $(TORCH) --editable ".[$*]"
	@touch $@
