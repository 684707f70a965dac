"""The GPU's side of the runtime, with host memory for the GPU's and the CPU provider for its kernels."""

import ctypes
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgewright import EdgewrightError, load, pipeline
from edgewright.bundle import Bundle
from edgewright.runtime.cuda import gpu as gpu_module
from edgewright.runtime.cuda.arrays import GpuArray
from edgewright.runtime.cuda.gpu import Gpu
from edgewright.runtime.cuda.session import CudaSession
from edgewright.runtime.model import Model
from edgewright.runtime.session import Session
from tests import oracle


class HostRuntime:
    """The few functions of the CUDA runtime that Edgewright calls itself."""

    def __init__(self):
        self.blocks, self.downloaded = {}, 0

    def cudaMalloc(self, address, size):
        block = np.full(size.value, 0xFF, np.uint8)  # not a number, in any float type
        address._obj.value = block.ctypes.data
        self.blocks[block.ctypes.data] = block

    def cudaFree(self, address):
        self.blocks.pop(address.value)[:] = 0xFF

    def cudaMemset(self, address, value, size):
        ctypes.memset(address, value, size)

    def cudaMemcpy(self, to, start, width, kind):
        ctypes.memmove(to, start, width)
        if not any(0 <= to.value - at < len(block) for at, block in self.blocks.items()):
            self.downloaded += width.value

    def cudaMemcpy2D(self, to, pitch, start, source_pitch, width, rows, kind):
        assert width.value <= min(pitch.value, source_pitch.value)
        for row in range(rows.value):
            places = (ctypes.c_void_p(a.value + row * step.value) for a, step in ((to, pitch), (start, source_pitch)))
            self.cudaMemcpy(*places, width, kind)

    def cudaSetDevice(self, *_):
        return 0

    cudaDeviceSynchronize = cudaThreadExchangeStreamCaptureMode = cudaSetDevice


class Replaying:
    """A CPU session that, like a captured graph, accepts nothing under a graph's id but what it first saw there."""

    def __init__(self, session, runs):
        self._session, self._runs, self._captured = session, runs, {}

    def __getattr__(self, name):
        return getattr(self._session, name)

    def io_binding(self):
        io = self._session.io_binding()
        io.bound = {}

        def noting(bind):
            return lambda name, *place: (io.bound.update({name: place}), bind(name, *place))

        io.bind_input, io.bind_output = noting(io.bind_input), noting(io.bind_output)
        return io

    def run_with_iobinding(self, io, options):
        self._runs[number := int(options.get_run_config_entry("gpu_graph_id"))] += 1
        if number != -1:
            state = {**io.bound, "total": ctypes.c_int32.from_address(io.bound["total_length"][-1]).value}
            assert self._captured.setdefault(number, state) == state
        self._session.run_with_iobinding(io, options)


@pytest.fixture
def runtime(monkeypatch):
    runtime = HostRuntime()
    gpu, runtime.runs, runtime.asked = Gpu(runtime, 0), Counter(), []
    monkeypatch.setattr(gpu_module, "find_gpu", lambda device: runtime.asked.append(device) or gpu)
    monkeypatch.setattr(CudaSession, "memory", "cpu")
    monkeypatch.setattr(CudaSession, "_open", lambda *given: Replaying(Session._open(*given), runtime.runs))
    return runtime


def with_the_cpus_runtime(path):
    return Model(replace(Bundle.open(path), device="cpu"), threads=1)


@pytest.mark.parametrize("name", ["llama", "gpt2", "mistral", "phi3:longrope", "t5:flan", "bart"])
def test_the_same_tokens_as_the_cpus_runtime_gives(saved, runtime, name):
    """Both run the same half-precision graphs, so only the binding of memory differs."""
    path, prompts = saved(name).bundle("fp16", device="cuda"), oracle.random_prompts([1, 30, 7, 18, 60])
    ours, plain = load(path), with_the_cpus_runtime(path)
    for more in (
        {},
        {"no_repeat_ngram_size": 2},
        {"repetition_penalty": 1.5},
        {"num_beams": 3},
        {"top_k": 9, "seed": 1},
    ):
        arguments = {"max_new_tokens": 10, "speculate": False, **more}
        expected = plain.generate(prompts, **arguments)
        assert ours.generate(prompts, **arguments) == expected
        assert [ours.generate([prompt], **arguments)[0] for prompt in prompts[:2]] == expected[:2]


@pytest.mark.parametrize("name", ["llama", "t5:flan"])
def test_greedy_steps_are_replayed_and_bring_back_only_ids(saved, runtime, name):
    path, prompts = saved(name).bundle("fp16", device="cuda"), oracle.random_prompts([20, 9, 12])
    model, arguments = load(path), {"max_new_tokens": 30, "eos_token_id": [3]}
    results = [model.generate([prompt], **arguments)[0] for prompt in prompts]
    assert results == with_the_cpus_runtime(path).generate(prompts, **arguments)
    assert runtime.downloaded == 4 * 90
    assert len(runtime.runs) == 2 and runtime.runs[-1] == 3  # one capture, and a prompt or a source for each request


@pytest.mark.parametrize("name", ["llama", "t5:flan"])
def test_an_overflow_is_an_error_and_the_captured_step_outlives_it(saved, runtime, name):
    model, (prompt,) = load(saved(name).bundle("fp16", device="cuda")), oracle.random_prompts([9])
    arguments = {"max_new_tokens": 6, "eos_token_id": [3]}
    expected, stream = model.generate([prompt], **arguments), model.stream(prompt, **arguments)
    next(stream)
    max(runtime.blocks.values(), key=len)[:] = 0xFF  # the KV cache
    with pytest.raises(EdgewrightError, match="not finite"):
        next(stream)
    assert model.generate([prompt], **arguments) == expected and len(runtime.runs) == 2


def test_memory_is_freed_and_threads_share_a_model(saved, runtime):
    model, prompts = load(saved("t5:flan").bundle("fp16", device="cuda")), oracle.random_prompts(range(3, 11))

    def run(prompt):
        return model.generate([prompt, prompt[1:]], max_new_tokens=8)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, prompts)) == list(map(run, prompts))
    gpu_module.find_gpu("cuda").do(int)  # after the frees that are waiting
    assert not runtime.blocks


def test_a_pipeline_keeps_its_gpu_through_pickling(saved, runtime):
    checkpoint = saved("bert")
    pipe = pipeline(model=checkpoint.folder, precision="fp16", device=1)
    expected = pipeline(model=checkpoint.bundle())(["the king", "a"])
    oracle.assert_same(pickle.loads(pickle.dumps(pipe))(["the king", "a"]), expected, tolerance=0.01)
    assert set(runtime.asked) == {"cuda:1"}


PARTS = st.one_of(st.integers(0, 2), st.builds(slice, st.integers(0, 2), st.integers(0, 5)), st.just(slice(None)))


@given(st.lists(PARTS, max_size=4).map(tuple))
def test_arrays_slice_and_copy_as_numpys_do(key):
    gpu, values = Gpu(HostRuntime(), 0), np.arange(3 * 4 * 3 * 5, dtype=np.float16).reshape(3, 4, 3, 5)
    source, target = (GpuArray.zeros(gpu, values.shape, np.float16) for _ in range(2))
    source[...], expected = values, np.zeros_like(values)
    target[key], expected[key] = source[key], values[key]
    np.testing.assert_array_equal(np.asarray(target), expected)
    np.testing.assert_array_equal(np.asarray(source[key]), values[key])
