PYTHON ?= python3
BIN := .venv/bin
# Installed first, so that pip does not fetch the newest CUDA build. Any arguments for pip will do.
TORCH ?= torch==2.13.0

.PHONY: demo llm-demo train test test-exhaustive lint bench frontier pictures

demo: .venv/.core
	$(BIN)/calbench eval --suite standard --report

llm-demo: .venv/.llm .venv/server/.ready
	$(BIN)/python benchmarks/quality/local_model.py --tools .venv/server/bin $(if $(MODEL),--model $(MODEL))

train: .venv/.dev
	$(BIN)/calbench train quick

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
	$(BIN)/python benchmarks/speed/vector.py
	$(BIN)/python benchmarks/speed/large_suite.py
	$(BIN)/python benchmarks/speed/concurrency.py
	$(BIN)/python benchmarks/speed/report.py

frontier: .venv/.dev
	$(BIN)/python benchmarks/quality/frontier.py --out docs

pictures: .venv/.dev
	$(BIN)/python benchmarks/quality/pictures.py --out docs

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/.llm: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[llm]"
	touch $@ .venv/.core

# The server has an environment of its own, so that its many packages cannot upset ours.
.venv/server/.ready: | $(BIN)/pip
	$(PYTHON) -m venv .venv/server
	.venv/server/bin/pip install --quiet --disable-pip-version-check $(TORCH)
	.venv/server/bin/pip install --quiet --disable-pip-version-check "transformers[serving]>=5"
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check $(TORCH)
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[dev]"
	touch $@ .venv/.core .venv/.llm
