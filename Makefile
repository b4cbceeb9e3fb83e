# Each target sets up what it needs in .venv. To choose the interpreter: make test PYTHON=python3.12

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# The extra that suits the NVIDIA driver, or nothing if there is no driver.
define FIND_CUDA
import ctypes; \
version = ctypes.c_int(); \
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version)); \
print("cuda" if version.value >= 13000 else "cuda12" if version.value >= 12000 else "")
endef
CUDA := $(shell "$(PYTHON)" -c '$(FIND_CUDA)' 2>/dev/null)

# The tests compile their kernels with NVRTC, which needs no driver, but has wheels only for Linux.
NVRTC := $(or $(CUDA),$(if $(filter Linux,$(shell uname -s)),nvrtc))

# PoCL gives the tests an OpenCL device, the CPU. It has a wheel only for Linux on x86-64.
OPENCL := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),pocl)

# The stamp files that say that abreast and some of its extras are installed.
installed = $(addprefix $(VENV)/installed-,abreast $(1))

.PHONY: help demo setup test fuzz soak bench lint clean
.NOTPARALLEL:

help:
	@echo "make demo    race Python and NumPy on each device"
	@echo "make test    run the tests; ARGS go to pytest"
	@echo "make fuzz    try random programs with fresh seeds on every device; ROUNDS=10 or MINUTES=10 for more"
	@echo "make soak    200 threads under a memory limit for ten minutes; ARGS=--help lists the options"
	@echo "make bench   measure abreast beside its peers; ARGS=--help lists the options"
	@echo "make lint    check style, types and layering"
	@echo "make clean   remove $(VENV)"

demo: $(call installed,$(CUDA))
	$(BIN)/abreast demo

setup: $(call installed,test $(NVRTC) $(OPENCL))

test: setup
	$(BIN)/python -m pytest -n auto $(ARGS)

# Rounds go on until there have been ROUNDS of them, and MINUTES have passed.
ROUNDS ?= 1
MINUTES ?= 0
GENERATORS := tests/frontend/test_random_programs.py tests/kernels/test_random_barriers.py tests/kernels/test_warps.py \
	tests/regions/offloading/test_random_sites.py tests/arrays/test_random_arrays.py \
	tests/frontend/test_source_random.py tests/regions/test_random_functions.py tests/regions/test_random_nests.py \
	tests/regions/test_devices.py \
	$(if $(filter Linux,$(shell uname -s)),tests/switching/test_control_random.py)

fuzz: setup
	@case "$(ROUNDS)$(MINUTES)" in *[!0-9]*) echo "ROUNDS and MINUTES are whole numbers." >&2; exit 2;; esac; \
	round=0; end=$$(($$(date +%s) + 60 * $(MINUTES))); \
	while [ $$((round += 1)) -le $(ROUNDS) ] || [ $$(date +%s) -lt $$end ]; do \
		seeds=$$($(BIN)/python -c 'import random; a = random.randrange(10**9); print(f"{a}:{a + 100}")'); \
		echo "PROGRAM_SEEDS=$$seeds ARRAY_SEEDS=$$seeds"; \
		PROGRAM_SEEDS=$$seeds ARRAY_SEEDS=$$seeds \
			$(BIN)/python -m pytest -q -n auto --everywhere $(GENERATORS) $(ARGS) || exit; \
	done

soak: setup
	$(BIN)/python tools/soak.py $(ARGS)

bench: $(call installed,bench $(CUDA) $(OPENCL))
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(call installed,lint)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV)

$(BIN)/pip:
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "abreast needs Python 3.11 or later, but $(PYTHON) is" \
			"$$("$(PYTHON)" -V 2>&1 | grep '^Python' || echo missing)." >&2; \
		echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; \
		exit 1; }
	"$(PYTHON)" -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".$(filter-out [abreast],[$*])"
	@touch $@
