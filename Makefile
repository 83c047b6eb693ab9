# Each target installs and builds what it needs. docs/building.md describes them.

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/release
JOBS ?= $(shell nproc)
SANITIZERS ?= address,undefined
PROGRAMS ?= 100
FUZZERS ?= artifacts cache_files targets
FUZZ_SECONDS ?= 600

COMMA := ,
SANITIZED := build/$(subst $(COMMA),-,$(SANITIZERS))
BIN := $(abspath $(VENV))/bin
BUILD_PACKAGES := g++ cmake ninja-build ccache python3-dev python3-venv libfmt-dev libdlpack-dev libb2-dev \
	llvm-19-dev zlib1g-dev libzstd-dev libgtest-dev libgmock-dev
LINT_PACKAGES := clang-format-19 clang-tidy-22
# An AArch64 machine runs its own code.
CROSS_PACKAGES := $(if $(filter aarch64,$(shell uname -m)),,g++-aarch64-linux-gnu qemu-user)
CPP_FILES = $(shell find include src python/bindings tests benchmarks examples -name '*.cpp' -o -name '*.h' -o -name '*.hpp')

# The wheel is built with the same compiler, so that it finds its objects in the cache.
export CXX
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache

.PHONY: build aarch64 demo test sanitize fuzz memcheck lint format bench wheel clean build-packages lint-packages gpu-packages

build: $(BUILD)/build.ninja
	cmake --build $(BUILD) --parallel $(JOBS) --target _core tilewright_jit

# CMake looks for the cross compiler again, now that it is there.
aarch64: build
ifneq ($(CROSS_PACKAGES),)
	@scripts/install-packages $(CROSS_PACKAGES)
	cmake $(BUILD)
	cmake --build $(BUILD) --parallel $(JOBS) --target tilewright_aarch64
endif

demo: build gpu-packages
	$(BIN)/python examples/gemm.py

test: build aarch64 gpu-packages
	cmake --build $(BUILD) --parallel $(JOBS)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure
	$(BIN)/pytest --numprocesses $(JOBS) --dist worksteal $(PYTEST_FLAGS)

# TESTS is a pattern for the names of the C++ programs and of the two runs in Python. Only those are built.
SANITIZED_CPP = $(shell basename -s .cpp tests/cpp/*_test.cpp | grep -E '$(TESTS)')
SANITIZED_PYTHON = $(if $(findstring address,$(SANITIZERS)),$(shell printf 'generator\nascend_compiles\n' | grep -E '$(TESTS)'))
# Python is not instrumented, so it is given the sanitizer's library. That hides RUNPATH from dlopen. Python frees little
# when it ends, and the C++ compiler that Ascend's tests start is none of ours.
ASAN_LIBRARY = $(firstword $(filter /%,$(foreach name,libclang_rt.asan-$(shell uname -m).so libclang_rt.asan.so libasan.so,\
	$(shell $(CXX) -print-file-name=$(name)))))
UNDER_ASAN = LD_PRELOAD='$(ASAN_LIBRARY) libstdc++.so.6' LD_LIBRARY_PATH=$(abspath $(SANITIZED))/python/tilewright \
	ASAN_OPTIONS=$$ASAN_OPTIONS:detect_leaks=0 CXX='env -u LD_PRELOAD $(CXX)'
# In VENV an import hook always finds the source tree's package, so a bare environment borrows the other packages.
SITE_PACKAGES = $(shell $(BIN)/python -c 'import site; print(site.getsitepackages()[0])')
BARE_PYTHON = PYTHONPATH=$(abspath $(SANITIZED))/python:$(SITE_PACKAGES) $(abspath $(SANITIZED))/env/bin/python
# Some tests ask for more memory than there is, and expect an error.
sanitize: export ASAN_OPTIONS ?= allocator_may_return_null=1
sanitize: export UBSAN_OPTIONS ?= print_stacktrace=1
sanitize: $(VENV)/installed
	cmake -S . -B $(SANITIZED) -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-g1 -DTILEWRIGHT_TESTS=ON \
		-DTILEWRIGHT_SANITIZERS=$(SANITIZERS) -DAARCH64_CXX=OFF -DPython_EXECUTABLE=$(BIN)/python \
		$(if $(shell nvidia-smi -L 2>/dev/null),,-DTILEWRIGHT_GENERAL_GPUS=)
	cmake --build $(SANITIZED) --parallel $(JOBS) --target $(SANITIZED_CPP) $(if $(SANITIZED_PYTHON),_core)
	$(if $(SANITIZED_CPP),ctest --test-dir $(SANITIZED) --parallel $(JOBS) --output-on-failure --tests-regex '$(or $(TESTS),.)')
	find python/tilewright -name '*.py' | xargs cp --parents --target-directory $(SANITIZED)
	$(BIN)/python -m venv --without-pip $(SANITIZED)/env
	$(if $(filter generator,$(SANITIZED_PYTHON)),cd tests/python && \
		$(UNDER_ASAN) $(BARE_PYTHON) -m generator 0 $(PROGRAMS) --jobs $(JOBS) --timeout 1200)
	$(if $(filter ascend_compiles,$(SANITIZED_PYTHON)),$(UNDER_ASAN) $(BARE_PYTHON) -m pytest --capture sys $(PYTEST_FLAGS) \
		-o 'pythonpath=. examples' $(filter-out %_cmake.py,$(wildcard tests/python/test_ascend_*.py)))

# libFuzzer comes with clang. What it learns stays in build/fuzz for the next run, as does an input that fails.
fuzz: $(VENV)/installed
	@scripts/install-packages clang-19 libclang-rt-19-dev
	cmake -S . -B build/fuzz -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_C_COMPILER=clang-19 \
		-DCMAKE_CXX_FLAGS='-O1 -g1' -DTILEWRIGHT_SANITIZERS=address,undefined,fuzzer-no-link \
		-DTILEWRIGHT_TESTS=ON -DTILEWRIGHT_PYTHON=OFF -DAARCH64_CXX=OFF -DPython_EXECUTABLE=$(BIN)/python
	cmake --build build/fuzz --parallel $(JOBS) --target $(addprefix fuzz_,$(FUZZERS))
	for name in $(FUZZERS); do mkdir -p build/fuzz/$$name && \
		OMP_NUM_THREADS=1 build/fuzz/fuzz_$$name -max_total_time=$(FUZZ_SECONDS) -timeout=10 -malloc_limit_mb=64 \
			-dict=tests/fuzz/words.dict -artifact_prefix=build/fuzz/$$name- -print_final_stats=1 \
			build/fuzz/$$name tests/fuzz/seeds/$$name || exit; done

# compute-sanitizer comes with the CUDA toolkit. Pooled memory would hide overruns from it. Some tests make the driver
# refuse a call on purpose, and the tuner's fault on purpose. The others left out launch no kernel, or spend their time in
# other libraries or in a million calls.
memcheck: build gpu-packages
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck --target-processes all --report-api-errors no --error-exitcode 1 \
		$(BIN)/pytest --target cuda -k "cuda and not without_a_gpu" $(PYTEST_FLAGS) \
		$(patsubst %,--ignore tests/python/test_%.py,tuning profiler heavy_use streams torch export)

lint: build lint-packages
	clang-format-19 --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	run-clang-tidy-22 -quiet -j $(JOBS) -p $(BUILD) -config-file .clang-tidy -source-filter '^(?!.*/site-packages/)'

format: $(VENV)/installed lint-packages
	clang-format-19 -i $(CPP_FILES)
	$(BIN)/ruff format

bench: build gpu-packages
	$(BIN)/python -m benchmarks.gemm
	$(BIN)/python -m benchmarks.expert
	$(BIN)/python -m benchmarks.cpu
	$(BIN)/python -m benchmarks.interfaces cuda
	$(BIN)/python -m benchmarks.interfaces cpu
	$(BIN)/python -m benchmarks.overheads
	$(BIN)/python -m benchmarks.cache
	$(BIN)/python -m benchmarks.compile_time
	$(BIN)/python -m benchmarks.simulator
	$(BIN)/python -m benchmarks.tuning

wheel: $(VENV)/installed
	$(BIN)/pip wheel --no-deps --no-build-isolation --wheel-dir dist .

clean:
	rm -rf build dist $(addprefix python/tilewright/,*.so *.so.* *.a tilewright-worker build-toolkit _core aarch64 ascend_host include cmake/*Version.cmake)

$(BUILD)/build.ninja: | $(VENV)/installed
	cmake -S . -B $(BUILD) -G Ninja -DCMAKE_BUILD_TYPE=Release -DTILEWRIGHT_TESTS=ON -DPython_EXECUTABLE=$(BIN)/python

# The environment points at the source tree, where CMake puts the libraries.
$(VENV)/installed: pyproject.toml | build-packages
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --group dev --editable '.[cuda]' -Cwheel.cmake=false -Ceditable.mode=inplace
	touch $@

build-packages:
	@scripts/install-packages $(BUILD_PACKAGES)

lint-packages:
	@scripts/install-packages $(LINT_PACKAGES)

# The demo, the tests and the benchmarks keep their GPU arrays in PyTorch.
gpu-packages: $(VENV)/installed
	@if nvidia-smi -L >/dev/null 2>&1; then $(BIN)/pip install --quiet torch; fi
