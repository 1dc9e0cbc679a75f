PYTHON ?= python$(shell cat .python-version)
TORCH ?= torch==2.15.0
BIN := .venv/bin
# Compiling every module takes a minute. Python compiles, and keeps, the few that are imported.
INSTALL := $(BIN)/python -m pip install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint lowest notebooks weights

demo: .venv/.lungseg
	$(BIN)/lungseg demo

test: .venv/.lungseg-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" pytest -n auto --maxprocesses 4 --dist worksteal -q

lint: .venv/.lungseg-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The lowest versions that pyproject.toml allows, in their own environment. Not part of CI.
lowest:
	$(PYTHON) tests/lowest_versions.py .venv-lowest

notebooks: .venv/.lungseg-dev
	$(BIN)/python notebooks/refresh.py

# The 3D network and window MLP of lungseg/weights/auto.pt; see docs/chest.md.
weights: .venv/.lungseg-dev
	OMP_NUM_THREADS=1 $(BIN)/python train.py experiment=chest data.root=$(CTS) data.labels=recipe/labels trainer.devices=2 out=runs/chest
	$(BIN)/python recipe/sharpen.py $(CTS) $(FINE) runs/walls
	$(BIN)/python train.py experiment=wall data.root=runs/walls init=runs/chest/model.pt out=runs/wall
	$(BIN)/python train.py experiment=slices data.root=$(CTS) data.labels=recipe/labels init=runs/wall/model.pt out=runs/auto

$(BIN)/python:
	$(PYTHON) -m venv .venv

# torch goes in first, so that the pinned build satisfies everything that depends on it.
.venv/.lungseg: pyproject.toml | $(BIN)/python
	$(INSTALL) '$(TORCH)'
	$(INSTALL) -e .
	touch $@

.venv/.lungseg-dev: .venv/.lungseg
	$(INSTALL) -e '.[dev]'
	touch $@
