# `make run` and `make test` set up what they need in .venv. They need only Python 3.10 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Za-z ]* Version: *\([0-9]*\).*/\1/p')
GPU_EXTRA := $(if $(CUDA),$(if $(filter 12,$(CUDA)),cuda12,cuda13))
comma := ,
BUILD_A_KERNEL := import pyopencl as cl; cl.Program(cl.create_some_context(False), "__kernel void k() {}").build()
PRINT_DRIVER_FOLDER := import pyopencl; print(pyopencl.__path__[0] + "/.libs")

.PHONY: run test test-slow lint docs

# Intel's OpenCL runtime writes a log for every kernel that builds.
run: export PYTHONWARNINGS := ignore:Non-empty compiler output
run: $(VENV)/.installed
	$(BIN)/kte tune sketches/conv2d.json --cache out/conv2d.json --budget $(if $(CUDA),100,12) --time-limit 60
	$(BIN)/kte pareto caches/conv2d_h100.json.gz --plot out/front_h100.png

# Tests on a GPU measure time and energy, so there they run one at a time.
PYTEST := $(BIN)/python -m pytest $(if $(CUDA),-n 0,-n auto --maxprocesses 4 --dist worksteal)

test: $(VENV)/.installed-dev
	$(PYTEST) -m 'not slow and not gpu'

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m 'slow or gpu'

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[opencl$(if $(GPU_EXTRA),$(comma)$(GPU_EXTRA))]'
# PoCL links each kernel with `ld`. Where there is none, Zig's linker stands in; kernels need no library.
	@command -v ld >/dev/null || { \
	  $(BIN)/python -m pip install --quiet ziglang && \
	  printf '%s\n' '#!/bin/sh' \
	    'for a; do shift; case $$a in -l*) ;; *) set -- "$$@" "$$a";; esac; done' \
	    'exec "$(BIN)/python" -m ziglang ld.lld "$$@"' > $(BIN)/ld && \
	  chmod +x $(BIN)/ld; }
# PoCL's wheel cannot compile for CPUs that its LLVM does not know. There, Intel's runtime takes its place.
	@if $(BIN)/python -c '$(BUILD_A_KERNEL)' 2>&1 | grep -q 'unknown target CPU'; then \
	  echo "PoCL's wheel does not know this CPU. Installing Intel's OpenCL runtime (850 MB, under Intel's licence)." && \
	  $(BIN)/python -m pip install --quiet intel-opencl-rt intel-cmplr-lib-rt && \
	  echo $(abspath $(VENV))/lib/libintelocl.so > "$$($(BIN)/python -c '$(PRINT_DRIVER_FOLDER)')/intel.icd" && \
	  $(BIN)/python -m pip uninstall --quiet --yes pocl-binary-distribution; fi
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@
