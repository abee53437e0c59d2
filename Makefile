# Each target sets up what it needs in .venv. Choose the interpreter with PYTHON=python3.13.
PYTHON ?= python3
BIN := .venv/bin
# Test workers take a core each, so their linear algebra should not ask for more.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo docs test test-suites test-slow lint

demo: .venv/.installed
	$(BIN)/posterity demo --overwrite

docs: .venv/.installed-docs
	$(BIN)/zensical build --clean --strict

test: .venv/.installed-dev
	$(PYTEST)

test-suites: .venv/.installed-dev
	$(PYTEST) -m suite

test-slow: .venv/.installed-dev
	$(PYTEST) -m slow

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[docs]'
	touch $@ .venv/.installed

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed .venv/.installed-docs
