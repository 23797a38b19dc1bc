PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-exhaustive lint bench frontier

demo: .venv/.core
	$(BIN)/calbench eval --suite standard

test: .venv/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

test-exhaustive: .venv/.dev
	$(BIN)/pytest -q -n auto -m exhaustive

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.dev
	$(BIN)/python benchmarks/speed/throughput.py
	$(BIN)/python benchmarks/speed/large_suite.py

frontier: .venv/.dev
	$(BIN)/python benchmarks/quality/frontier.py --out docs

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[dev]"
	touch $@ .venv/.core
