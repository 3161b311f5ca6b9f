# Every target does its own set-up, in .venv.
PYTHON ?= python3
TORCH ?= 2.13.0
JOBS ?= $(shell nproc)
VENV := .venv
BUILD := build/cmake
GTEST := $(CURDIR)/build/googletest
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
# Named in full, since make looks simple commands up in the PATH that it started with.
BIN := $(VENV)/bin

CXX_FILES = $(shell find src tests examples benchmarks -name '*.cpp' -o -name '*.h')

.PHONY: build test sanitize demo bench lint format clean

build: $(VENV)/installed
	$(BIN)/cmake --build $(BUILD) --parallel $(JOBS) --target _C

test: $(VENV)/extra-test $(GTEST)/found
	$(BIN)/cmake -S . -B $(BUILD) -DJITQUANT_BUILD_TESTS=ON -DCMAKE_PREFIX_PATH=$(GTEST)/usr
	$(BIN)/cmake --build $(BUILD) --parallel $(JOBS)
	$(BIN)/ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure
	$(BIN)/pytest -q

# The kernel tests under AddressSanitizer and UBSan.
sanitize: $(VENV)/installed $(GTEST)/found
	$(BIN)/cmake -S . -B build/sanitize -G Ninja -DJITQUANT_SANITIZE=ON -DJITQUANT_BUILD_TESTS=ON \
	  -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python -DCMAKE_PREFIX_PATH=$(GTEST)/usr \
	  -DJITQUANT_PACKAGE_DIR=$(CURDIR)/build/sanitize
	$(BIN)/cmake --build build/sanitize --parallel $(JOBS) --target test_kernels
	build/sanitize/test_kernels --gtest_brief=1

# make demo ARGS="--images DIR"
demo: build $(VENV)/extra-demo
	$(BIN)/python examples/resnet18.py $(ARGS)

# make bench ARGS="resnet18 minilm --images DIR --threads 2 --accuracy"
bench: build $(VENV)/extra-bench
	$(BIN)/python benchmarks/peers.py $(ARGS)

lint: $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	.ci/clang-tidy $(JOBS)

format: $(VENV)/extra-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)

clean:
	rm -rf build $(VENV) python/*.egg-info python/jitquant/*.so

$(VENV)/installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==$(TORCH) 'setuptools>=77' cmake ninja
	@echo "Compiling jitquant, which takes a few minutes"
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

$(VENV)/extra-%: $(VENV)/installed
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[$*]'
	touch $@

# If the system has no GoogleTest, Debian's package is unpacked here, which needs no root.
APT := apt-get -qq -o Dir::State::Lists=$(GTEST)/lists -o Dir::Cache=$(GTEST)/cache -o APT::Sandbox::User=root
$(GTEST)/found:
	mkdir -p $(GTEST)/lists/partial $(GTEST)/cache
	echo '#include <gtest/gtest.h>' | $(CXX) -std=c++20 -E -x c++ - >/dev/null 2>&1 || \
	  (cd $(GTEST) && $(APT) update && $(APT) download libgtest-dev && dpkg -x libgtest-dev_*.deb .)
	touch $@
