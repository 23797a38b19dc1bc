PYTHON ?= python3
BIN := .venv/bin
# Installed first, so that pip does not fetch the newest CUDA build. Any arguments for pip will do.
TORCH ?= torch==2.13.0
# Compiling every module would take most of the time, and only a few of them are ever imported.
INSTALL := install --quiet --disable-pip-version-check --no-compile
PYTEST_FLAGS := -q -n auto --maxprocesses 4 --dist worksteal
# One thread for each test process, or their thread pools would compete for the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest $(PYTEST_FLAGS)
# Containers often set this, and each of the many processes that the tests start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

LOWEST_EXTRAS := audit,llm,test,train
# Old Matplotlib calls names that today's pyparsing deprecates.
LOWEST_WARNINGS := $(patsubst %,-W ignore::DeprecationWarning:matplotlib.%,_fontconfig_pattern _mathtext)
# Old NumPy warns about PyTorch's `Tensor.__array__` when a tensor is assigned to part of an array.
LOWEST_WARNINGS += -W "ignore:__array__ implementation doesn't accept a copy keyword:DeprecationWarning"
# Between them, these use every direct dependency. The lowest Gymnasium is also the one that RLlib pins.
LOWEST_TESTS ?= $(patsubst %,tests/%.py,\
  agents/test_llm_client agents/test_llm_costs agents/test_llm_settings \
  env/test_gymnasium env/test_oracle env/test_pettingzoo env/test_vector \
  eval/test_audit eval/test_report eval/test_tournament eval/test_workers project/test_dependencies project/test_released_work \
  training/test_sb3)

.PHONY: demo llm-demo train train-rllib test test-lowest test-ray test-verifiers test-slow test-installed test-exhaustive lint docs bench frontier pictures

demo: .venv/.core
	$(BIN)/calbench eval --workers 2 --report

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

# Numba keeps one version's compiled code in a cache, so this environment has a cache of its own.
test-lowest: .venv/lowest/.ready
	CALBENCH_LOWEST=core,$(LOWEST_EXTRAS) NUMBA_CACHE_DIR=$(CURDIR)/.venv/lowest/numba \
	  OMP_NUM_THREADS=1 .venv/lowest/bin/pytest $(PYTEST_FLAGS) $(LOWEST_WARNINGS) $(LOWEST_TESTS)

test-ray: .venv/ray/.ready
	CALBENCH_LOWEST=ray .venv/ray/bin/pytest -q -n 2 tests/on_ray tests/project/test_dependencies.py

test-verifiers: .venv/verifiers/.ready
	OMP_NUM_THREADS=1 .venv/verifiers/bin/pytest -q tests/on_verifiers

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
	$(BIN)/python benchmarks/speed/turns.py
	$(BIN)/python benchmarks/speed/teammates.py
	$(BIN)/python benchmarks/speed/training.py
	$(BIN)/python benchmarks/speed/concurrency.py
	$(BIN)/python benchmarks/speed/report.py
	$(BIN)/python benchmarks/speed/sizes.py
	$(BIN)/python benchmarks/speed/memory.py
	$(BIN)/python benchmarks/speed/tournament.py
	$(BIN)/python benchmarks/speed/exposure.py
	$(BIN)/python benchmarks/speed/exposure_bias.py
	$(BIN)/python benchmarks/speed/oracle_groups.py
	.venv/ray/bin/python benchmarks/speed/workers.py

frontier: .venv/.dev
	$(BIN)/python benchmarks/quality/frontier.py --games 300 --out docs/images

pictures: .venv/.dev
	$(BIN)/python benchmarks/quality/pictures.py --out docs/images

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip $(INSTALL) -e .
	touch $@

.venv/.llm: pyproject.toml | $(BIN)/pip
	$(BIN)/pip $(INSTALL) -e ".[llm]"
	touch $@ .venv/.core

# The server has an environment of its own, so that its many packages cannot upset ours.
.venv/server/.ready: | $(BIN)/pip
	$(PYTHON) -m venv .venv/server
	.venv/server/bin/pip $(INSTALL) $(TORCH)
	.venv/server/bin/pip $(INSTALL) "transformers[serving]>=5"
	touch $@

# Made afresh, so that it never keeps a package that is no longer declared.
.venv/lowest/.ready: pyproject.toml .ci/minimums.py
	$(PYTHON) -m venv --clear .venv/lowest
	$(PYTHON) .ci/minimums.py core,$(LOWEST_EXTRAS) >$(@D)/minimums.txt
	$(@D)/bin/pip $(INSTALL) -c $(@D)/minimums.txt $(TORCH)
	$(@D)/bin/pip $(INSTALL) -c $(@D)/minimums.txt -e ".[$(LOWEST_EXTRAS)]"
	touch $@

# RLlib pins Gymnasium, so it has a separate environment too.
.venv/ray/.ready: pyproject.toml .ci/minimums.py | $(BIN)/pip
	$(PYTHON) -m venv .venv/ray
	$(PYTHON) .ci/minimums.py ray >$(@D)/minimums.txt
	.venv/ray/bin/pip $(INSTALL) $(TORCH)
	.venv/ray/bin/pip $(INSTALL) -c $(@D)/minimums.txt -e ".[llm,ray,test]" "torchrl>=0.15"
	touch $@

# verifiers pins an older `mcp` than ours.
.venv/verifiers/.ready: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv .venv/verifiers
	$(@D)/bin/pip $(INSTALL) -e ".[test,verifiers]"
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip $(INSTALL) $(TORCH)
	$(BIN)/pip $(INSTALL) -e ".[dev]"
	touch $@ .venv/.core .venv/.llm
