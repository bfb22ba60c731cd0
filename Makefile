# `make run` serves the dashboard, and `make test` runs every check. Both set .venv up first.

PYTHON ?= python3
VENV ?= .venv
DATA ?= data
PORT ?= 8000

BIN := $(VENV)/bin
GPU := $(shell nvidia-smi -L 2>/dev/null | grep -m1 ^GPU)
# The release that the tests run on. With a GPU, the newest that the project allows is taken instead.
TORCH ?= $(if $(GPU),,torch==2.13.0)

.PHONY: run test lint

run: $(VENV)/.installed
	$(BIN)/kernelweb serve --data "$(DATA)" --port $(PORT)

# Many tests wait on servers, so three workers keep two cores busy.
test: lint
	$(BIN)/pytest -n 3 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "KernelWeb needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@command -v g++ >/dev/null || { echo "KernelWeb needs g++, as from: apt install g++"; exit 1; }
	$(if $(TORCH),$(BIN)/pip install "$(TORCH)")
	$(BIN)/pip install -e .
ifneq ($(GPU),)
# PyCUDA is built from source, and looks for nvcc on the PATH.
	PATH="$$PATH:$${CUDA_HOME:-/usr/local/cuda}/bin" $(BIN)/pip install -e ".[cuda]" || { \
		echo "The cuda target could not be installed. It needs the CUDA toolkit, with nvcc on the PATH."; \
		echo "To go on with the cpu target alone: make $(MAKECMDGOALS) GPU="; exit 1; }
endif
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -e ".[dev]"
	@touch $@
