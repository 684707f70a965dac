PYTHON ?= python3
BIN := .venv/bin

GPU_PYTHON ?= .venv-gpu/bin/python

.PHONY: demo test test-all bench test-gpu bench-gpu

demo: .venv/.demo
	$(BIN)/edgewright export HuggingFaceTB/SmolLM2-135M-Instruct -o build/smollm2
	$(BIN)/edgewright run build/smollm2 "Why is the sky blue? Answer in two sentences."

test: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q

# The slow checks, which `make test` leaves out. They need qemu-user-static, chromium and gcc.
test-all: .venv/.test
	$(BIN)/pytest -q -m slow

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
