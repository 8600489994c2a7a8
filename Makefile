PYTHON ?= python3
BIN := .venv/bin

.PHONY: figures papers quick test lab site slides lint benchmark
figures: .venv/ready
	$(BIN)/casestudies reproduce

papers: .venv/ready
	$(BIN)/casestudies reproduce --papers-only

quick: .venv/ready
	$(BIN)/casestudies reproduce --quick

test: .venv/ready
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lab: .venv/ready
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab --notebook-dir=. notebooks/index.ipynb

site: .venv/ready
	$(BIN)/casestudies site --out build/site

slides: .venv/ready
	$(BIN)/casestudies slides --out build/slides notebooks/primer.ipynb notebooks/project.ipynb \
		$(patsubst data/published/%.toml,notebooks/%.ipynb,$(wildcard data/published/*.toml))

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/ready
	$(BIN)/python benchmarks/run.py

.venv/ready: requirements.txt pyproject.toml
	@$(PYTHON) tools/unsupported_platform/check_platform.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps -e .
	touch $@
