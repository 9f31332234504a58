PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.serving
	$(BIN)/sepsis-cds demo

# Many tests start Python, which would compile the source each time if it could not keep bytecode.
test: .venv/.development
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 3 --dist loadfile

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
