# CUDA=13 installs the CUDA 13 stack in place of CUDA 12.
CUDA ?= 12
PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run serve test benchmark

install: .venv/installed-cuda$(CUDA)

.venv/installed-cuda%: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[cuda$*,dev]'
	touch $@

run: install
	$(BIN)/launchbay run kernels/vector_add/add.cu --threads 50000 \
		a=random:50000 b=random:50000 c=zeros:50000 n=50000 --reference kernels/vector_add/reference.cu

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
