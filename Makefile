# `make` sets up .venv, then builds and verifies build.yaml.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST ?= $(BIN)/pytest --numprocesses=auto --dist=worksteal

.PHONY: all setup test test-thorough test-quick test-pretrained test-large test-gpu lint clean

all: setup
	$(BIN)/aitbuild build.yaml

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch $@

test: lint
	$(PYTEST) -m 'not pretrained and not large and not thorough'

test-thorough: setup
	$(PYTEST) -m thorough

test-quick: setup
	$(PYTEST) -m 'not pretrained and not large and not slow' tests/unit tests/cpu

test-pretrained: setup
	$(PYTEST) -m pretrained tests/cpu tests/rocm

test-large: setup
	$(BIN)/pytest -m large tests/cpu

test-gpu: setup
	$(PYTEST) tests/gpu tests/vision

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf build dist examples/*/build
