PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= daemon,nvidia,dev
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark toolchain

demo: $(VENV)/.daemon toolchain
	$(BIN)/clwatch watch examples

test: $(VENV)/.dev toolchain
	$(BIN)/pytest -n auto --dist loadfile $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.dev toolchain
	$(BIN)/python benchmarks/speed.py $(CASES)

toolchain: $(VENV)/.daemon
	$(BIN)/clwatchd toolchain install

$(VENV)/.daemon: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[daemon]"
	touch $@

$(VENV)/.dev: $(VENV)/.daemon
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@
