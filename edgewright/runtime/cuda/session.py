"""Sessions on a GPU. The KV cache and the logits stay there, and a lone request's step is replayed as a CUDA graph."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.runtime.cuda.arrays import GpuArray
from edgewright.runtime.cuda.gpu import PROVIDER, Gpu
from edgewright.runtime.ort import onnxruntime
from edgewright.runtime.session import TYPES, Array, Binding, Session, reported

HOST_INPUTS = ("total_length", "first_kept")  # operators read these on the host, so a replay cannot change them
_ATTENTION_KERNELS = 1 | 2 | 16  # flash, memory-efficient and plain; cuDNN's would keep a plan for every length
_graph_ids = itertools.count(1)


class CudaSession(Session):
    batch_tokens = 16_384
    replays = True
    memory = "cuda"  # as ONNX Runtime names it

    def __init__(self, graph: Path, gpu: Gpu, *, captures: bool) -> None:
        self.gpu, self._captures = gpu, captures
        super().__init__(graph, threads=1, spin=False)

    def _open(self, graph: Path | bytes, options: Any) -> Any:
        settings = {
            **({"device_id": self.gpu.index} if self.gpu.index else {}),  # naming one draws a warning about plugins
            "enable_cuda_graph": int(self._captures),
            "sdpa_kernel": _ATTENTION_KERNELS,
            "cudnn_conv_algo_search": "HEURISTIC",  # the default times every algorithm for each new size of picture
        }
        session = self.gpu.do(
            lambda: onnxruntime().InferenceSession(graph, options, [(PROVIDER, settings)], enable_fallback=False)
        )
        if PROVIDER not in session.get_providers():  # it falls back on the CPU in silence, whatever it is told
            raise EdgewrightError("its CUDA provider did not start; run `pip install 'onnxruntime-gpu[cuda,cudnn]'`")
        return session

    def run(self, feeds: Mapping[str, np.ndarray], outputs: Sequence[str] | None = None) -> list[np.ndarray]:
        with reported("run the model"):
            return self.gpu.do(self._session.run, outputs, self._taken(feeds), _run_options(None))

    def run_in_place(self, feeds: Mapping[str, np.ndarray]) -> list[Array]:
        def run() -> list[Any]:
            self.gpu.call("cudaDeviceSynchronize")  # the last outputs may still be being copied from
            io = self._session.io_binding()
            for name, value in self._taken(feeds).items():
                io.bind_cpu_input(name, value)
            for name in self.outputs:
                io.bind_output(name, self.memory, self.gpu.index)
            self.gpu.call("cudaDeviceSynchronize")
            self._session.run_with_iobinding(io, _run_options(None))
            return io.get_outputs()

        with reported("run the model"):
            values = self.gpu.do(run)
        return [GpuArray(self.gpu, v.data_ptr(), v.shape(), TYPES[v.data_type()], v) for v in values]

    def zeros(self, shape: Sequence[int], dtype: Any = np.float32) -> Array:
        return GpuArray.zeros(self.gpu, shape, dtype)

    def binding(self, replayed: bool = False) -> Binding:
        return CudaBinding(self, self._session, replayed)


class CudaBinding(Binding):
    _owner: CudaSession

    def __init__(self, owner: CudaSession, session: Any, replayed: bool) -> None:
        super().__init__(owner, session)
        self._replayed = replayed
        self._options: Any = None

    def run(self, feeds: Mapping[str, np.ndarray]) -> None:
        self._owner.gpu.do(super().run, feeds)

    def _buffer(self, name: str, like: np.ndarray) -> Array:
        return np.empty_like(like) if name in HOST_INPUTS else self._owner.zeros(like.shape, like.dtype)

    def _bind(self, bind: Callable[..., None], name: str, array: Array) -> None:
        self._options = None  # a captured graph would not see the change
        if isinstance(array, GpuArray):
            bind(name, self._owner.memory, self._owner.gpu.index, array.dtype.type, array.shape, array.address)
        else:
            super()._bind(bind, name, array)

    def _run(self) -> None:
        self._options = self._options or _run_options(next(_graph_ids) if self._replayed else None)
        self._owner.gpu.call("cudaDeviceSynchronize")  # copies run on another stream than the graph
        self._session.run_with_iobinding(self._io, self._options)


def _run_options(graph_id: int | None) -> Any:
    options = onnxruntime().RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(graph_id or -1))
    return options
