PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

GPU_PYTHON ?= .venv-gpu/bin/python

.PHONY: demo test test-all bench test-gpu bench-gpu

demo: .venv/.demo
	$(BIN)/edgewright export HuggingFaceTB/SmolLM2-135M-Instruct -o build/smollm2
	$(BIN)/edgewright run build/smollm2 "Why is the sky blue? Answer in two sentences."

# It needs espeak-ng and lame.
test: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST)

# The slow checks, which `make test` leaves out. They need chromium, gcc, micromamba and qemu-user-static.
test-all: .venv/.test
	$(PYTEST) -m slow

# For example: make bench ARGS="--data DIR --only encoders"
bench: .venv/.test
	$(BIN)/python -m benchmarks.speed $(ARGS)

# Once their environment exists, these two need no network. GPU_PYTHON names another environment.
test-gpu: $(filter .venv-gpu/%,$(GPU_PYTHON))
	HF_HUB_OFFLINE=1 $(GPU_PYTHON) -m pytest -q -m gpu tests/cuda/test_on_gpu.py

bench-gpu: $(filter .venv-gpu/%,$(GPU_PYTHON))
	HF_HUB_OFFLINE=1 $(GPU_PYTHON) -m benchmarks.gpu $(ARGS)

.venv-gpu/bin/python:
	$(PYTHON) -m venv .venv-gpu
	$@ -m pip install -q -e ".[gpu,export,audio,vision]" torch pytest hypothesis || (rm -r .venv-gpu; false)

.venv/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[cpu,export]"
	touch $@

.venv/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[cpu,export,schema,audio,vision,test]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
