# Each target builds .venv and its own inputs where they are missing.
# ARGS passes options on: make train-wm ARGS="--trainer.max_epochs=3"
PYTHON ?= python3
BIN := .venv/bin
VTWM := $(BIN)/vtwm
PIP := $(BIN)/python -m pip --disable-pip-version-check
# PyTorch's build. On Linux the default one brings gigabytes of CUDA, so it is for machines with a GPU.
# On a cluster's login node, choose it yourself: make TORCH=default
TORCH ?= $(shell test "$$(uname)" = Linux && ! nvidia-smi -L >/dev/null 2>&1 && echo cpu || echo default)
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
TORCH_ALONE := $(PIP) install --quiet --no-deps --constraint constraints.txt torch

.DEFAULT_GOAL := install
.PHONY: install torch test lint train-wm train-policy train-gelsight study bench

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(MAKE) --no-print-directory torch
	$(PIP) install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# First what is installed or on disk, then the CPU index. Failing both, the default build comes with the rest.
torch:
ifeq ($(TORCH),cpu)
	@echo "Taking PyTorch's CPU build. For a GPU, remove .venv and run: make TORCH=default"
	@$(TORCH_ALONE) --no-index 2>/dev/null \
		|| $(TORCH_ALONE) --index-url $(TORCH_CPU_INDEX) --retries 1 --timeout 15 2>/dev/null \
		|| echo "The CPU build is out of reach; taking the default one."
endif

# Reordered, the files of a few long tests would come last, and leave one worker idle.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# mypy does not follow pyproject.toml's package-dir, so it checks the tree as installed.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(PIP) install --quiet --no-deps --no-compile --target build/installed .
	cd build/installed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache vtwm

# Fewer epochs than the default's, to finish within five minutes on two slow cores.
train-wm: install
	$(VTWM) collect --out data/lift --controller script nudged --exist-ok
	$(VTWM) wm fit --data.root data/lift --trainer.max_epochs=25 $(ARGS)

train-policy: install
	$(VTWM) policy fit $(ARGS)

train-gelsight: install
	test -e data/gelsight-synthetic/store.json || $(VTWM) gelsight synthetic --out data/gelsight-synthetic
	$(VTWM) gelsight fit --data.root data/gelsight-synthetic $(ARGS)

study: install
	$(VTWM) study $(ARGS)

bench: install
	$(BIN)/python benchmarks/commands.py $(ARGS)

include robosuite.mk
