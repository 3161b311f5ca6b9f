# Every target does its own set-up, in .venv. Another version of torch gets a .venv-VERSION of its own.
PYTHON ?= python3
DEFAULT_TORCH := 2.13.0
TORCH ?= $(DEFAULT_TORCH)
JOBS ?= $(shell nproc)
VENV := .venv$(addprefix -,$(filter-out $(DEFAULT_TORCH),$(TORCH)))
# setup.py builds here too.
BUILD := build/torch-$(TORCH)
GTEST := $(CURDIR)/build/googletest
export PATH := $(abspath $(VENV))/bin:$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# Named in full, since make looks simple commands up in the PATH that it started with.
BIN := $(VENV)/bin

CXX_FILES = $(shell find include src tests examples benchmarks -name '*.cpp' -o -name '*.h')

.PHONY: build test test-avx2 sanitize arm demo bench lint format clean

build: $(VENV)/torch-$(TORCH)
	$(BIN)/cmake --build $(BUILD) --target _C

# ExecuTorch is built for one series of torch. Its tests are skipped beside the others.
TEST_EXTRAS := $(VENV)/extra-test $(if $(filter 2.13.%,$(TORCH)),$(VENV)/extra-executorch)

test: $(TEST_EXTRAS) $(GTEST)/found
	$(BIN)/cmake -S . -B $(BUILD) -DJITQUANT_BUILD_TESTS=ON -DCMAKE_PREFIX_PATH=$(GTEST)/usr
	$(BIN)/cmake --build $(BUILD)
	$(BIN)/ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure
	$(BIN)/pytest -q

# The tests of whole models, as a CPU without VNNI runs them. A CPU without AVX2 skips them.
test-avx2: build $(TEST_EXTRAS)
	$(BIN)/python -W ignore .ci/with_avx2.py $(BIN)/pytest -q tests/api tests/models tests/qat tests/export tests/formats

# The tests of kernels, operators and saved files under AddressSanitizer and UBSan. Python gets the sanitized runtime
# in place of the installed one. That runtime reuses no memory, so the test of reuse is left out.
SANITIZED := $(CURDIR)/build/sanitize-$(TORCH)
sanitize: build $(VENV)/extra-test $(GTEST)/found
	$(BIN)/cmake -S . -B $(SANITIZED) -G Ninja -DJITQUANT_SANITIZE=ON -DJITQUANT_BUILD_TESTS=ON \
	  -DJITQUANT_BUILD_PASSES=OFF -DJITQUANT_UNITY_BUILD=ON -DCMAKE_PREFIX_PATH=$(GTEST)/usr \
	  -DJITQUANT_TORCH_DIR="$$(echo "$(abspath $(VENV))"/lib/python*/site-packages/torch)"
	$(BIN)/cmake --build $(SANITIZED) --target test_kernels test_ops jitquant_runtime
	$(BIN)/ctest --test-dir $(SANITIZED) --parallel $(JOBS) --output-on-failure
	.ci/with-sanitizers $(SANITIZED) -m pytest -q --capture=sys -k 'not reuse_memory' \
	  tests/ops tests/formats tests/qat/test_fake_quantize_ops.py

# The kernel tests, cross-compiled and run under qemu at each level of Arm features. docs/arm.md lists the packages.
arm: $(VENV)/extra-lint
	$(BIN)/cmake -S tests/kernels/arm -B build/arm -G Ninja --toolchain $(CURDIR)/cmake/aarch64-linux-gnu.cmake
	$(BIN)/cmake --build build/arm --target all tidy
	$(BIN)/ctest --test-dir build/arm --parallel $(JOBS) --output-on-failure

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
	rm -rf build .venv .venv-* python/*.egg-info python/jitquant/*.so python/jitquant/include python/jitquant/lib

$(VENV)/torch-$(TORCH): pyproject.toml setup.py build_backend.py
	rm -f $(VENV)/torch-*
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==$(TORCH) 'setuptools>=77' packaging cmake ninja
	@echo "Compiling jitquant, which takes a few minutes"
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

$(VENV)/extra-%: $(VENV)/torch-$(TORCH)
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[$*]'
	touch $@

# If the system has no GoogleTest, Debian's package is unpacked here, which needs no root.
APT := apt-get -qq -o Dir::State::Lists=$(GTEST)/lists -o Dir::Cache=$(GTEST)/cache -o APT::Sandbox::User=root
$(GTEST)/found:
	mkdir -p $(GTEST)/lists/partial $(GTEST)/cache
	echo '#include <gtest/gtest.h>' | $(CXX) -std=c++20 -E -x c++ - >/dev/null 2>&1 || \
	  (cd $(GTEST) && $(APT) update && $(APT) download libgtest-dev && dpkg -x libgtest-dev_*.deb .)
	touch $@
