# make build   set up an environment, and build into build/
# make run     build, then reproduce every failure in the catalog
# make test    build, then run the C++ and Python tests
# make bench   build, then time a case beside its peers
# make lint    check formatting, types and style
#
# TORCH=cpu|cuda|newest picks the environment, BUILD=FOLDER the build tree. See docs/contributing.md.

BUILD ?= build
# A compiler job takes about 2 GiB.
JOBS ?= $(shell awk -v cores=$$(nproc) '/^MemAvailable/ { fit = int($$2 / 2 ^ 21); \
  print (fit < 1 ? 1 : fit < cores ? fit : cores) }' /proc/meminfo)
CMAKE_ARGS ?=
TARGETS ?=

conda := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
gpus := $(shell nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU')
TORCH ?= $(if $(and $(conda),$(filter 0,$(gpus))),cpu,cuda)

environment := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rankcheck/env-$(TORCH)
unexport PYTHONDONTWRITEBYTECODE # Or every rank would compile the same modules anew.
export PATH := $(environment)/bin:$(PATH)

ifeq ($(TORCH),cpu)
toolchain := -DCMAKE_PREFIX_PATH="$(environment)" -DRANKCHECK_BENCHMARKS=ON \
  -DCMAKE_CXX_COMPILER="$(environment)/bin/$(shell uname -m)-conda-linux-gnu-g++"
else ifneq ($(filter cuda newest,$(TORCH)),)
# Expanded late, because the folder appears along with the environment, if at all.
libraries := $(environment)/libraries/usr
toolchain = $(if $(shell ls "$(libraries)" 2>/dev/null),-DCMAKE_PREFIX_PATH="$(libraries)" \
  -DFETCHCONTENT_SOURCE_DIR_GTEST="$(libraries)/src/googletest")
else
$(error TORCH is '$(TORCH)'; the choices are cpu, cuda and newest)
endif

.PHONY: build run test bench lint frameworks browser configure environment

build: configure
	"$(environment)/bin/cmake" --build "$(BUILD)" --parallel $(JOBS) $(TARGETS:%=--target %)

run: build
	"$(BUILD)/bin/rankcheck" reproduce

# Two files of tests at a time, as one leaves cores idle while its Python starts.
test: purpose = test
test: browser build frameworks
	"$(environment)/bin/ctest" --test-dir "$(BUILD)" --output-on-failure --no-tests=error
	RANKCHECK_BUILD="$(BUILD)" "$(BUILD)/bin/python" -m pytest --numprocesses 2 --dist loadfile

bench: toolchain += $(if $(filter-out cpu,$(TORCH)),-DRANKCHECK_BENCHMARKS=ON)
bench: TARGETS = product benchmarks
bench: build
	"$(BUILD)/bin/python" benchmarks/case_cost.py --build "$(BUILD)"
	"$(BUILD)/bin/python" benchmarks/scaling.py --build "$(BUILD)"

lint: configure
	ci/lint --build "$(BUILD)"

# Naming the torch that is there makes pip fail rather than replace it.
frameworks: environment
	"$(environment)/bin/python" -m pip install --quiet --disable-pip-version-check \
	  --root-user-action ignore --requirement ci/framework-requirements.txt "torch==$$( \
	  "$(environment)/bin/python" -c 'import importlib.metadata as m; print(m.version("torch"))')"

browser: environment
	@ci/environment packages "$(environment)" tests/reports/requirements.txt
	@ci/browser "$(environment)"

configure: environment
	@ci/configure "$(BUILD)" -DPython_EXECUTABLE="$(environment)/bin/python" $(toolchain) \
	  $(CMAKE_ARGS)

environment:
	@ci/prerequisites $(TORCH) $(purpose)
	@ci/environment $(TORCH) "$(environment)" "$(conda)"
	@ci/environment packages "$(environment)" reports/requirements.txt
