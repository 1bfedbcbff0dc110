PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
LIGHTNING_DIRECTORIES := callbacks datamodules experiments lightning_modules
DEMO ?= runs/demo
DEMO_MINUTES ?= 4
PYTHON_VERSION := $(shell cat .python-version)
UV_VERSION := 0.14.1
UV_VENV := $(abspath build/uv-$(UV_VERSION))
UV := build/uv-$(UV_VERSION)/bin/uv

.PHONY: install upgrade-constraints demo docs turn-graph test lint

install: $(INSTALLED)

# Any Python can install uv. It runs outside the checkout, where pyenv would obey .python-version
# and fail if that version is not installed.
$(UV):
	cd / && $(PYTHON) -m venv "$(UV_VENV)"
	"$(UV_VENV)/bin/python" -m pip install --quiet --disable-pip-version-check uv==$(UV_VERSION)

# uv finds the interpreter, or downloads it. An environment of another version is replaced.
# Without bytecode, each process takes three times as long to start where Python cannot cache it.
$(INSTALLED): pyproject.toml constraints.txt .python-version | $(UV)
	$(BIN)/python --version 2>/dev/null | grep --quiet --fixed-strings " $(PYTHON_VERSION)." \
		|| $(UV) venv --quiet --clear --seed --python $(PYTHON_VERSION) $(VENV)
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]' \
		--constraints constraints.txt --build-constraints constraints.txt
	touch $@

# Pins the latest release of every direct and indirect dependency, for all platforms.
upgrade-constraints: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --upgrade --universal --no-annotate \
		--python $(PYTHON_VERSION) --custom-compile-command "make $@" --output-file constraints.txt

# Trains and evaluates both stages on the built-in people, then renders a held-out person.
demo: $(INSTALLED)
	$(BIN)/reangle train extrapolation run.dir=$(DEMO) trainer.max_minutes=$(DEMO_MINUTES) \
		run.validate_every=300 metrics.lpips_samples=50
	test -d $(DEMO)/person || $(BIN)/reangle export $(DEMO) --out $(DEMO)/person \
		data.protocol=paper data.size=512 data.test_samples=1
	$(BIN)/reangle turn $(DEMO)/person/images/000000.png --mask $(DEMO)/person/masks/000000.png \
		--model $(DEMO) --out $(DEMO)/turntable
	@echo "See $(DEMO): metrics.json, panels/test.png and turntable/000000/turntable.mp4"

# Regenerates commands.md, api.md and config.md in docs/reference.
docs: $(INSTALLED)
	$(BIN)/python docs/generate_reference.py

# Run after replacing reangle/starter/turn.safetensors, or changing what `surround` computes.
turn-graph: $(INSTALLED)
	$(BIN)/python -c "from reangle.inference import onnx_export; onnx_export.write_turn_graph()"

# One thread per process, since the processes already use every core.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=logical --maxprocesses=4 --dist=worksteal

# mypy cannot follow pyproject's package-dir, so it checks symlinks in the installed layout.
lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	mkdir -p build/typed/reangle
	find build/typed/reangle -type l -delete
	ln -s "$(CURDIR)"/reangle/* $(foreach f,$(LIGHTNING_DIRECTORIES),"$(CURDIR)/$(f)") build/typed/reangle
	cd build/typed && "$(abspath $(BIN))/mypy" --config-file ../../pyproject.toml reangle \
		../../docs/generate_reference.py
