PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: install demo test lint bench redis

install: .venv/.serving

# In a terminal the demo runs until Ctrl-C; elsewhere it ends by itself.
demo: .venv/.serving
	$(BIN)/meow demo $$(test -t 0 || echo --seconds 45)

test: .venv/.dev redis
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev redis
	$(BIN)/python -m benchmarks --write docs/performance.md

redis:
	@command -v redis-server >/dev/null || \
	{ command -v brew >/dev/null && brew install redis; } || \
	{ command -v apt-get >/dev/null && root=$$(test "$$(id -u)" = 0 || echo sudo -n) && $$root apt-get update -qq && \
	  $$root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends redis-server; } || \
	echo "The Redis tests need redis-server 6.2 or later on PATH: sudo apt-get install redis-server, or brew install redis."

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.serving: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	@touch $@ .venv/.serving
