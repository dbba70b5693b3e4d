# CUDA=13 installs the CUDA 13 stack from now on, in place of CUDA 12, whose versions are in constraints.txt.
CUDA ?= $(if $(wildcard .venv/installed-cuda13),13,12)
BIN := .venv/bin
SUITS := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
# The environment's own Python, or else the first that is new enough. Ubuntu 22.04's python3 is not.
CANDIDATES := $(BIN)/python python3 python3.12 python3.13 python3.11 python3.14
PYTHON ?= $(firstword $(foreach each,$(CANDIDATES),$(shell $(each) $(SUITS) 2>/dev/null && echo $(each))) python3)
interpreter = $(shell $(1) -c 'import os, sys; print(os.path.realpath(sys._base_executable))' 2>/dev/null)
INSTALLED := .venv/installed-cuda$(CUDA)
# Another Python or another CUDA stack cannot be installed over the old one, so it gets a new environment.
STALE := $(filter-out $(call interpreter,$(PYTHON)),$(call interpreter,$(BIN)/python))
STALE += $(filter-out $(INSTALLED),$(wildcard .venv/installed-cuda*))

.PHONY: install install-torch run serve test benchmark $(if $(strip $(STALE)),$(INSTALLED))

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@test "$$(uname)" = Linux || { echo "The server needs Linux (on Windows, WSL 2). The client does not:" \
		"install it with 'pip install .', and set LAUNCHBAY_URL to a server elsewhere."; exit 1; } >&2
	@$(PYTHON) $(SUITS) || { echo "Launchbay needs Python 3.11 or later, and $(PYTHON) is not that. Install one," \
		"such as the package python3.11-venv, and run make again. PYTHON=PATH chooses one."; exit 1; } >&2
	"$(call interpreter,$(PYTHON))" -m venv $(if $(strip $(STALE)),--clear) .venv
	grep -vE '$(if $(filter 12,$(CUDA)),^$$,^(cuda|cupy|nvidia|nvmath)-)' constraints.txt > .venv/constraints.txt
	$(BIN)/pip install --quiet --constraint .venv/constraints.txt --editable '.[cuda$(CUDA),dev]'
	touch $@

# For the tests of Triton and PyTorch. Unless pip is given an index with PyTorch's CPU build, this takes gigabytes.
install-torch: install
	$(BIN)/pip install --quiet --constraint .venv/constraints.txt torch triton

run: install
	$(BIN)/launchbay run kernels/vector_add/add.cu --threads 50000 \
		a=range:50000 b=range:50000:step=2 c=zeros:50000 n=50000 --expect c=range:50000:step=3

serve: install
	$(BIN)/launchbay serve

test: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q

benchmark: install
	$(BIN)/python -m benchmarks
