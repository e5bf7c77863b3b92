PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench bench-sessions soak

demo: $(VENV)/installed
	$(BIN)/gds demo

test: $(VENV)/installed
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed .tools/peers/installed
	$(BIN)/python -m benchmarks $(ARGS)

bench-sessions: $(VENV)/installed
	$(BIN)/python -m benchmarks.sessions

soak: $(VENV)/installed
	$(BIN)/python -m benchmarks.soak

.tools/peers/installed: benchmarks/peers.txt constraints.txt
	$(PYTHON) -m venv .tools/peers
	.tools/peers/bin/pip install --quiet --constraint constraints.txt --requirement benchmarks/peers.txt
	touch $@

# wsdl/ is copied at install time, even for an editable install.
$(VENV)/installed: pyproject.toml constraints.txt $(wildcard wsdl/*)
	test -d $(BIN) || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
