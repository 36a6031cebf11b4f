PYTHON ?= python3
BIN := .venv/bin
# The lock file pins every extra too. Each target installs only what it needs, at those versions.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock
# The tests start many processes, which are quicker with cached bytecode. Two workers leave no core for BLAS.
PYTEST := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

# What a change is most likely to break: the rows, the model's files, the metrics, the mapper, and one whole run.
CORE_TESTS := tests/test_tutorial.py \
	$(patsubst %,tests/processing/test_%.py,accounting follow_up readers rules stages study) \
	$(patsubst %,tests/features/test_%.py,code_inputs edges outcomes) \
	$(patsubst %,tests/training/test_%.py,contract metrics model_file serving training) \
	$(patsubst %,tests/cohort/test_%.py,faults mapping reference_cases)

.PHONY: run check test test-slow test-all lint docs notebooks lock

run: .venv/installed
	$(BIN)/heartline run $(ARGS)

check: lint
	$(PYTEST) --quiet $(CORE_TESTS)

test: .venv/installed-test
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/installed-dev
	$(PYTEST) -m slow $(ARGS)

test-all: .venv/installed-dev
	$(PYTEST) $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cfn-lint infra/stack.yaml

docs: .venv/installed-docs
	$(BIN)/mkdocs build $(ARGS)
	@echo "Open site/index.html in a browser."

notebooks: .venv/installed-notebooks
	HEARTLINE_HOME="$${HEARTLINE_HOME:-$(CURDIR)/.heartline}" $(BIN)/jupyter lab notebooks $(ARGS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Heartline needs Python 3.11+: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "$$(grep '^uv==' requirements.lock)"

.venv/installed: pyproject.toml requirements.lock | $(BIN)/uv
	@echo "Installing into .venv. The first time takes a minute or two."
	$(INSTALL) --compile-bytecode --editable .
	@touch $@

# Without Spark, JupyterLab and MkDocs, which only slow tests use. The tests compile just the modules that they import.
.venv/installed-test: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable '.[dev,postgres]' ipykernel
	@touch $@

.venv/installed-dev: .venv/installed-test
	$(INSTALL) --editable '.[dev,spark,postgres,notebooks,docs]'
	@touch $@

.venv/installed-docs: .venv/installed
	$(INSTALL) --compile-bytecode --editable '.[docs]'
	@touch $@

.venv/installed-notebooks: .venv/installed
	$(INSTALL) --compile-bytecode --editable '.[notebooks]'
	@touch $@
