PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
FRAMEWORKS = .venv-frameworks
# Set UV to the path of uv, and the installs take seconds.
UV ?=
create = $(if $(UV),$(UV) venv -q --allow-existing -p $(PYTHON),$(PYTHON) -m venv) $(1)
install = $(if $(UV),$(UV) pip install -q -p $(1),$(1)/bin/pip install -q)

# What `make matrix` runs the suite on: each Python with each mcp.
PYTHONS ?= python3.11 python3.13
OLDEST_MCP = mcp==2.3.0
MCPS ?= $(OLDEST_MCP) mcp
MCP ?= mcp
TESTS ?=

.PHONY: demo test lint installed frameworks oldest matrix node conformance benchmarks

demo: $(VENV)/.installed
	@$(BIN)/mcpshield demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto $(TESTS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The demo runs outside the checkout, installed from a built wheel and from the last commit's git URL.
installed: $(VENV)/.installed-dev
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(BIN)/python -m build -o "$$work" >/dev/null; \
	for source in "$$work"/*.whl "git+file://$(CURDIR)"; do \
		rm -rf "$$work/env"; $(call create,"$$work/env"); $(call install,"$$work/env") "$$source"; \
		(cd "$$work" && env/bin/mcpshield demo >out && grep "call 4  mcpshield: stopped" out); \
	done

# The real agent frameworks, through the shield. They pin versions, so they get their own environment.
frameworks: $(FRAMEWORKS)/.installed-frameworks
	$(FRAMEWORKS)/bin/pytest -q tests/frameworks
	$(FRAMEWORKS)/bin/mypy --cache-dir $(FRAMEWORKS)/mypy mcpshield/integrations/*.py

# The suite with the oldest mcp, as in `make oldest PYTHON=python3.13`. That SDK cannot serve skills.
oldest:
	$(MAKE) test VENV=.venv-oldest MCP=$(OLDEST_MCP) TESTS="-k 'not sdk_is_locked_with_its_skills'"

# Each environment is made anew, so that "mcp" is the newest there is.
matrix:
	failed=; for python in $(PYTHONS); do for mcp in $(MCPS); do \
		rm -rf .venv-matrix; \
		$(MAKE) test VENV=.venv-matrix PYTHON=$$python MCP=$$mcp || failed="$$failed $$python,$$mcp"; \
	done; done; test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }

benchmarks: $(VENV)/.installed
	$(BIN)/python -m benchmarks

# The npm servers that some tests use. Without them, those tests are skipped.
node:
	cd tests/node && npm install --no-package-lock --no-audit --no-fund

# The official conformance scenarios, through the shield. Needs Linux and Node 22.
conformance: $(VENV)/.installed
	cd tests/conformance && npm install --no-package-lock --no-audit --no-fund
	$(BIN)/python -m tests.conformance

$(BIN)/python $(FRAMEWORKS)/bin/python:
	$(call create,$(@:/bin/python=))

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(call install,$(VENV)) -e .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml $(wildcard plugins/*/pyproject.toml) | $(BIN)/python
	$(call install,$(VENV)) '$(MCP)' -e '.[dev]' -e plugins/budget -e 'plugins/otel[test]' -e plugins/postgres
	@touch $@

$(FRAMEWORKS)/.installed-frameworks: pyproject.toml tests/frameworks/requirements.txt | $(FRAMEWORKS)/bin/python
	$(call install,$(FRAMEWORKS)) -e '.[dev,fastmcp,openai-agents]' -r tests/frameworks/requirements.txt
	@touch $@
