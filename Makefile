# Each target sets up what it needs in $(VENV). See docs/development.md.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
SET_UP := $(PYTHON) tools/make_venv.py $(VENV)
SIMULATOR_SOURCES := $(wildcard tools/simgpu/src/*)

.PHONY: help demo test lint format
.NOTPARALLEL: # the targets share one environment

help:
	@echo "make demo    train a digit classifier, on the GPU if there is one"
	@echo "make test    run the tests on NumPy, then on a real or simulated GPU (ARGS go to pytest)"
	@echo "make lint    check formatting, style, types and the direction of imports"
	@echo "make format  rewrite the sources in the project's format"

demo:
	@$(SET_UP) demo
	$(BIN)/python examples/digits.py $(ARGS)

test:
	@$(SET_UP) test
	$(BIN)/python -m tools.run_tests $(ARGS)

lint:
	@$(SET_UP) lint
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	@$(BIN)/clang-format --dry-run --Werror $(SIMULATOR_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format:
	@$(SET_UP) lint
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(SIMULATOR_SOURCES)
