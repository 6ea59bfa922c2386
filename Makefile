# Every target builds the environment in .conda/ first, if it is missing or out of date.
BIN := .conda/bin
READY := .conda/.ready
MICROMAMBA := $(or $(shell command -v micromamba),.micromamba/bin/micromamba)
SAMPLE := import matplotlib.cbook as c; print(c.get_sample_data("grace_hopper.jpg", asfileobj=False))
# A file name reaches the shell through the environment, so that it stays text.
override INPUT := $(value INPUT)
export INPUT

.PHONY: demo test lint env

demo: $(READY)
	$(BIN)/hoi-d2 predict -- "$${INPUT:-$$($(BIN)/python -c '$(SAMPLE)')}"

test: $(READY)
	$(BIN)/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

env: $(READY)

$(READY): environment.yml pyproject.toml | $(MICROMAMBA)
	rm -rf .conda
	"$(MICROMAMBA)" create --yes --prefix "$(CURDIR)/.conda" --file environment.yml
	touch $@

.micromamba/bin/micromamba:
	python3 -m venv .micromamba/bootstrap
	.micromamba/bootstrap/bin/pip install --quiet py-rattler
	.micromamba/bootstrap/bin/python tools/fetch_micromamba.py .micromamba
