# CUDA=13 installs the CUDA 13 stack in place of CUDA 12, whose versions are the ones in constraints.txt.
CUDA ?= 12
PYTHON ?= python3
BIN := .venv/bin

.PHONY: install install-torch run serve test benchmark

install: .venv/installed-cuda$(CUDA)

.venv/installed-cuda%: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	grep -vE '$(if $(filter 12,$*),^$$,^(cuda|cupy|nvidia|nvmath)-)' constraints.txt > .venv/constraints.txt
	$(BIN)/pip install --quiet --constraint .venv/constraints.txt --editable '.[cuda$*,dev]'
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
