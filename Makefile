PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

KERNELS := $(wildcard kernels/*)
CPP := $(filter %.cc %.h,$(KERNELS)) tests/kernels/stress.cc

.PHONY: demo test test-slow test-kernels gpu-check lint docs benchmark speed suite figures

# The video ends before the cheetah runs off the floor that MuJoCo draws.
# A machine without OpenGL is told what to install for the video, and still has its run.
demo: $(VENV)/.video
	$(BIN)/trimtab train sprint HalfCheetah-v5 --time 1m --out runs/demo --overwrite
	-$(BIN)/trimtab eval runs/demo --episodes 1 --max-steps 100 --video runs/demo.mp4

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2 --dist worksteal

test-slow: $(VENV)/.test-slow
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

docs: $(VENV)/.docs
	$(BIN)/mkdocs build

benchmark: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.speed

# The speed and memory benchmarks of docs/results.md. Nothing else should run meanwhile.
speed: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.speed --agents td3 sac
	$(BIN)/python -m benchmarks.speed --agents ppo paac-nips ga3c --rounds 5 --steps 2048
	$(BIN)/python -m benchmarks.kernels --fused
	$(BIN)/python -m benchmarks.kernels --suites untrained humanoid --rounds 15
	$(BIN)/python -m benchmarks.loop
	$(BIN)/python -m benchmarks.seeds
	$(BIN)/python -m benchmarks.workers
	$(BIN)/python -m benchmarks.tuning
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.costs

suite: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.suite runs/suite.csv

# Redraws the figure $(2) of benchmarks/results/$(1).csv, as docs/figures/$(1)$(3).svg.
draw = $(BIN)/trimtab report benchmarks/results/$(1).csv --out runs/figures/$(1).html \
	--figures runs/figures/$(1) && cp runs/figures/$(1)/$(2).svg docs/figures/$(1)$(3).svg

figures: $(VENV)/.plots
	$(call draw,suite,HalfCheetah-v5-returns)
	$(call draw,suite,Walker2d-v5-returns,_walker)
	$(call draw,pong,ALE-Pong-v5-returns)
	$(call draw,td3_table,HalfCheetah-v5-returns,_cheetah)
	$(call draw,td3_table,Hopper-v5-returns,_hopper)
	$(call draw,td3_table,Walker2d-v5-returns,_walker)
	$(call draw,td3_table,Ant-v5-returns,_ant)
	$(call draw,td3_table,Reacher-v5-returns,_reacher)
	$(call draw,td3_table,InvertedPendulum-v5-returns,_pendulum)
	$(call draw,td3_table,InvertedDoublePendulum-v5-returns,_double_pendulum)
	$(call draw,ddpg_pixels,InvertedPendulum-v5-returns)
	$(call draw,td3_vs_sac,Hopper-v5-returns)
	$(call draw,half_cheetah,HalfCheetah-v5-returns)
	$(call draw,value_bias,Hopper-v5-value_bias)
	$(call draw,variance_collapse,HalfCheetah-v5-policy_sigma)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(addprefix $(VENV)/.,lint docs plots video): $(VENV)/.%: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# These have Box2D and dm_control, which need steps of their own. docs/environments.md says why.
$(addprefix $(VENV)/.,test test-slow benchmark): $(VENV)/.%: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet setuptools swig
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pip install --quiet --no-build-isolation "gymnasium[box2d]"
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(BIN)/python -m pip install --quiet --no-deps dm-control
	touch $@
