PYTHON ?= python3
BIN := .venv/bin
# Many tests start Python, which would compile the source each time if it could not keep bytecode.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist loadfile

.PHONY: demo test test-slow lint

demo: .venv/.serving
	$(BIN)/sepsis-cds demo

test: .venv/.development
	$(PYTEST) -m "not slow"

test-slow: .venv/.development
	$(PYTEST) -m slow

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.serving: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.development: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
