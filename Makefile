# Every target builds the environment in .conda/ first, if it is missing or out of date.
BIN := .conda/bin
READY := .conda/.ready
MICROMAMBA := $(or $(shell command -v micromamba),.micromamba/bin/micromamba)
SAMPLE := import matplotlib.cbook as c; print(c.get_sample_data("grace_hopper.jpg", asfileobj=False))
# A file name reaches the shell through the environment, so that it stays text.
override INPUT := $(value INPUT)
export INPUT

.PHONY: demo test test-wheel lint env upgrade

demo: $(READY)
	$(BIN)/hoi-d2 predict -- "$${INPUT:-$$($(BIN)/python -c '$(SAMPLE)')}"

test: $(READY)
	$(BIN)/python -m pytest

# The built wheel, on the Python of .python-version with the latest libraries and no Detectron2.
test-wheel: | $(MICROMAMBA)
	rm -rf .wheel build
	"$(MICROMAMBA)" create --yes --quiet --prefix "$(CURDIR)/.wheel" --channel conda-forge \
		--override-channels "python=$$(cat .python-version)" pip
	.wheel/bin/pip install --quiet ".[video,export,app,interop,dev]"
	PYTHONSAFEPATH=1 .wheel/bin/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

env: $(READY)

# Take each library's latest release, and record what pip then installs.
upgrade:
	: > constraints.txt
	$(MAKE) env
	$(BIN)/pip list --verbose | awk '$$NF == "pip" && $$1 != "hoi_d2" {print $$1 "==" $$2}' > constraints.txt
	touch $(READY)

# Detectron2 claims to need a formatter from 2021, and pip would report its absence as an error.
# The variable silences that report, with 0 because pip reads a negative option's value inverted.
$(READY): environment.yml pyproject.toml constraints.txt | $(MICROMAMBA)
	rm -rf .conda
	PIP_NO_WARN_CONFLICTS=0 "$(MICROMAMBA)" create --yes --prefix "$(CURDIR)/.conda" --file environment.yml
	touch $@

.micromamba/bin/micromamba:
	python3 -m venv .micromamba/bootstrap
	.micromamba/bootstrap/bin/pip install --quiet py-rattler
	.micromamba/bootstrap/bin/python tools/fetch_micromamba.py .micromamba
