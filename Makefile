# Every target makes the virtual environment that it needs.

PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
FRAMEWORKS ?= .venv-frameworks
LLAMA ?= .llama-cpp
JOBS ?= 2
BIN := $(VENV)/bin
# The gpu extra is some gigabytes of CUDA libraries, so it comes only where there is a driver.
GPU ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu)
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The tests start hundreds of processes, and each would compile any source that lacks bytecode.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/python -P -m pytest

.PHONY: demo install frameworks llama test soak lint check clean

demo: install
	@$(BIN)/gputui demo $(ARGS)

install: $(VENV)/.installed$(GPU)

# A user's environment, with nothing of gputui in it, for the tests of `gputui run`. PyTorch can be
# a download of some gigabytes, so `make test` does not ask for it, and skips those tests without it.
frameworks: $(FRAMEWORKS)/.installed

# llama.cpp runs the GGUF exports in the tests, which skip without it.
llama:
	@if test -x $(LLAMA)/bin/llama-debug; then :; \
	elif command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(abspath $(LLAMA)) --override-channels \
			--channel conda-forge 'llama.cpp=9222=cpu*'; \
	else echo "Without micromamba, llama.cpp is looked for in LLAMA_CPP_BIN and PATH." >&2; fi

# Files go out in order, so the last are short ones. By default, xdist would send last the files
# with the fewest tests, which are the slowest.
test: $(VENV)/.dev
	$(PYTEST) --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder $(ARGS)

soak: $(VENV)/.dev frameworks llama
	$(PYTEST) -m 'soak and not gpu' $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check: lint test

clean:
	rm -rf $(VENV) $(FRAMEWORKS) $(LLAMA) dist .mypy_cache .pytest_cache .ruff_cache .hypothesis

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "gputui needs Python 3.11 or later: try make PYTHON=..." >&2; exit 2; }
	$(PYTHON) -m venv $(VENV)

# pip compiles what it installs, and compileall the rest: without bytecode, every worker would
# take twice as long to start.
$(VENV)/.installed$(GPU): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing gputui and TensorFlow into $(VENV); this takes a minute or two, once." >&2
	@$(PIP) --compile --editable ".$(if $(GPU),[gpu])"
	@$(BIN)/python -m compileall -q engine tui themes sample_data
	@touch $@

$(VENV)/.dev: $(VENV)/.installed$(GPU)
	@$(PIP) --editable ".[dev]"
	@touch $@

$(FRAMEWORKS)/.installed: tests/frameworks.txt
	$(PYTHON) -m venv $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
