PYTHON ?= python3
BIN := .venv/bin
# Installed first, so that pip does not fetch the newest CUDA build. Any arguments for pip will do.
TORCH ?= torch==2.13.0
# One thread for each test process, or their thread pools would compete for the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal
# Containers often set this, and each of the many processes that the tests start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo llm-demo train train-rllib test test-ray test-slow test-installed test-exhaustive lint docs bench frontier pictures

demo: .venv/.core
	$(BIN)/calbench eval --suite standard --exposure --workers 2 --report

llm-demo: .venv/.llm .venv/server/.ready
	$(BIN)/python benchmarks/quality/local_model.py --tools .venv/server/bin $(if $(MODEL),--model $(MODEL))

train: .venv/.dev
	$(BIN)/calbench train quick

train-rllib: .venv/ray/.ready
	.venv/ray/bin/calbench train rllib

test: .venv/.dev
	$(PYTEST)

test-slow: .venv/.dev
	$(PYTEST) -m slow

# The adapters' tests run again here, since RLlib brings the oldest Gymnasium that we support.
test-ray: .venv/ray/.ready
	.venv/ray/bin/pytest -q -n 2 tests/on_ray $(patsubst %,tests/env/test_%.py,gymnasium pettingzoo vector)

test-installed:
	PYTHON=$(PYTHON) .ci/installed

test-exhaustive: .venv/.dev
	$(BIN)/pytest -q -n auto -m exhaustive

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

bench: .venv/.dev .venv/ray/.ready
	$(BIN)/python benchmarks/speed/throughput.py
	$(BIN)/python benchmarks/speed/vector.py
	$(BIN)/python benchmarks/speed/concurrency.py
	$(BIN)/python benchmarks/speed/report.py
	$(BIN)/python benchmarks/speed/sizes.py
	$(BIN)/python benchmarks/speed/memory.py
	$(BIN)/python benchmarks/speed/exposure.py
	$(BIN)/python benchmarks/speed/oracle_groups.py
	.venv/ray/bin/python benchmarks/speed/workers.py

frontier: .venv/.dev
	$(BIN)/python benchmarks/quality/frontier.py --out docs/images

pictures: .venv/.dev
	$(BIN)/python benchmarks/quality/pictures.py --out docs/images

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

# RLlib pins Gymnasium, so it has a separate environment too.
.venv/ray/.ready: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv .venv/ray
	.venv/ray/bin/pip install --quiet --disable-pip-version-check $(TORCH)
	.venv/ray/bin/pip install --quiet --disable-pip-version-check -e ".[llm,ray,test]" "torchrl>=0.15"
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check $(TORCH)
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[dev]"
	touch $@ .venv/.core .venv/.llm
