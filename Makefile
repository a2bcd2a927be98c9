PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# BLAS's idle threads spin, and would take cores from the broker and the replicas.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest

.PHONY: demo test test-slow test-all lint kafka lock

demo: $(READY)
	$(BIN)/driftchain demo

test: $(READY)
	$(PYTEST) -m "not slow"

test-slow: $(READY)
	$(PYTEST) -m slow

test-all: test test-slow

# mypy cannot follow setuptools' package-dir, so it gets the installed layout as symlinks.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/types/driftchain
	for layer in models streams service; do ln -sfn ../../../$$layer build/types/driftchain/$$layer; done
	$(BIN)/mypy -p driftchain.models -p driftchain.streams -p driftchain.service
	$(BIN)/python scripts/check_layers.py

kafka: $(READY)
	$(BIN)/python -m scripts.broker

lock: $(READY)
	$(BIN)/pip install -q uv
	$(BIN)/uv pip compile -q --upgrade pyproject.toml --extra dev --universal --python-version 3.14 --no-header --no-annotate -o requirements.lock

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c requirements.lock -e '.[dev]'
	touch $@
