PYTHON ?= python3
BIN := .venv/bin
TEST_PYTHON ?= $(BIN)/python
READY := .venv/.ready

.PHONY: install demo test test-unit test-gpu test-cluster test-slow test-vllm lint docs wheel pins

install: $(READY)

# Bytecode is compiled now so that no Ray worker has to compile torch when it starts.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "thaw needs Python 3.11 or later: run make with PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[cluster,dev]'
	touch $@

demo: $(READY)
	$(BIN)/thaw demo

test: $(READY)
	$(BIN)/pytest -m 'not slow and not cluster' --numprocesses 2 --dist loadfile

test-unit: $(READY)
	$(BIN)/pytest tests/unit --numprocesses auto --maxprocesses 4

test-gpu:
	PYTHONPATH=$(CURDIR)/libs $(TEST_PYTHON) -m pytest tests/gpu

test-cluster: $(READY)
	$(BIN)/pytest -m cluster

test-slow: $(READY)
	$(BIN)/pytest -m slow

test-vllm:
	PYTHONPATH=$(CURDIR)/libs:$(CURDIR)/jobs:$(CURDIR)/ray_workers $(TEST_PYTHON) -m pytest tests/slow/test_vllm.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python docs/generate.py

wheel: $(READY)
	$(BIN)/uv build --wheel

pins:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra cluster --extra dev --no-header --no-annotate pyproject.toml --output-file constraints.txt
