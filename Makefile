# Every target installs what is missing and builds what it needs.
# MLIR_DIR=<prefix>/lib/cmake/mlir chooses your own MLIR 22, and CUDA_HOME your
# own CUDA toolkit.

export MLIR_DIR
PYTHON := .venv/bin/python

.PHONY: build dependencies demo test lint sanitize fuzzers docs bundle wheel clean

build: dependencies
	@test -f build/build.ninja -a -z "$$MLIR_DIR" || cmake -G Ninja -B build \
	  --log-level=WARNING $${MLIR_DIR:+"-DMLIR_DIR=$$MLIR_DIR"}
	@cmake --build build

dependencies:
	@tools/scripts/install

demo: build
	build/bin/pkb-compile examples/tp_mlp.mlir -o build/tp_mlp.pkb --explain
	build/bin/pkb-run build/tp_mlp.pkb --check

test: build
	@$(PYTHON) tools/scripts/run_tests.py

lint: build
	@tools/scripts/lint

sanitize: dependencies
	@tools/scripts/sanitize tests

fuzzers: dependencies
	@tools/scripts/sanitize fuzzers

docs: build
	cp build/docs/reference/*.md docs/reference/

bundle: build
	tools/scripts/bundle

wheel: dependencies
	$(PYTHON) -m pip wheel --no-deps --wheel-dir dist .

clean:
	rm -rf build build-asan build-fuzz build-tsan build-wheel dist
