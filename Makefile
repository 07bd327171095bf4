PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

KERNELS := $(wildcard kernels/*)
CPP := $(filter %.cc %.h,$(KERNELS)) tests/kernels/stress.cc

.PHONY: demo test test-slow test-kernels gpu-check lint benchmark time-to-score figures

demo: $(VENV)/.core
	$(BIN)/trimtab train sprint HalfCheetah-v5 --steps 200k --out runs/demo --overwrite

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2 --dist worksteal

test-slow: $(VENV)/.test
	$(BIN)/pytest -q -s -m slow

test-kernels: $(VENV)/.test
	$(BIN)/pytest -q -n 2 --dist worksteal -m kernels

gpu-check: $(VENV)/.core
	$(BIN)/python -m benchmarks.gpu_check

lint: $(VENV)/.lint
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

benchmark: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.speed

time-to-score: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.time_to_score

# Redraws the figure $(2) of benchmarks/results/$(1).csv, as docs/figures/$(1).svg.
draw = $(BIN)/trimtab report benchmarks/results/$(1).csv --out runs/figures/$(1).html \
	--figures runs/figures/$(1) && cp runs/figures/$(1)/$(2).svg docs/figures/$(1).svg

figures: $(VENV)/.plots
	$(call draw,time_to_score,HalfCheetah-v5-returns)
	$(call draw,breakout,ALE-Breakout-v5-returns)
	$(call draw,td3_half_cheetah,HalfCheetah-v5-returns)
	$(call draw,half_cheetah,HalfCheetah-v5-returns)
	$(call draw,value_bias,Hopper-v5-value_bias)
	$(call draw,variance_collapse,HalfCheetah-v5-policy_sigma)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(addprefix $(VENV)/.,test lint benchmark plots): $(VENV)/.%: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
