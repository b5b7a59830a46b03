PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH):/usr/sbin

.PHONY: demo test lint test-install

demo: .venv/demo.ok
	$(BIN)/python -m sweep +sweep=demo

test: .venv/dev.ok
	tools/install-test-programs
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-install: .venv/dev.ok
	$(BIN)/pytest -m slow tests/spine/test_install.py

lint: .venv/dev.ok
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=25.1'

# PyPI's own torch for Linux brings 3 GB of CUDA libraries. Take a CPU build: from pip's sources if they have one.
$(VENV)/torch.ok: | $(BIN)/python
	$(BIN)/pip install --quiet torch==2.13.0+cpu 2>/dev/null || \
	  $(BIN)/pip install --quiet torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
	touch $@

.venv/demo.ok: pyproject.toml .venv/torch.ok
	$(BIN)/pip install --quiet --editable '.[demo]'
	touch $@

.venv/dev.ok: pyproject.toml .venv/torch.ok
	$(BIN)/pip install --quiet --editable '.[demo,rehearse]' --group dev
	touch $@

# Benchmarks and slow checks.
include $(wildcard benchmarks/*.mk)
