"""ONNX Runtime sessions, with the settings and guards that every graph needs."""

import math
import mmap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.runtime import ort
from edgewright.runtime.background import interruptibly, run_options

Array = Any  # memory where a session computes: a NumPy array, or on a GPU one that is sliced and assigned alike

TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
}
_LONG_INPUT = 128  # tokens or other values; a run on fewer ends too soon to keep Ctrl-C waiting
_profiled: ContextVar[tuple[Path, list[Any]] | None] = ContextVar("profiled", default=None)


@contextmanager
def operator_profiles(folder: Path) -> Iterator[dict[Path, float]]:
    """Sessions opened inside time every operator, which slows them.

    Afterwards the result holds the trace of each, with the `time.perf_counter` at which it began.
    """
    sessions, traces = list[Any](), dict[Path, float]()
    before = _profiled.set((folder, sessions))
    try:
        yield traces
    finally:
        _profiled.reset(before)
        lead = time.time() - time.perf_counter()
        for session in sessions:
            began = session.get_profiling_start_time_ns() / 1e9 - lead
            traces[Path(session.end_profiling())] = began


class Session:
    """One graph, ready to run on the CPU. Several threads may run it at once. cuda/ has the same for a GPU."""

    batch_tokens: ClassVar[int] = 512  # enough for efficient products, few enough to stay in the processor's cache
    replays: ClassVar[bool] = False  # whether a pass is faster when its shapes and addresses are those of the last

    def __init__(self, graph: Path | bytes, threads: int, *, spin: bool = True, pooled: bool = True) -> None:
        """`spin` keeps the workers awake for a moment after a run: right unless another session runs next.

        `pooled` keeps freed memory for the next run. The pool lives for as long as any output does.
        """
        options = ort.onnxruntime().SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures arrive as exceptions
        # The graphs are written in their final form. The higher levels would only add fusions that are slower.
        options.graph_optimization_level = ort.onnxruntime().GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.enable_cpu_mem_arena = pooled
        options.enable_mem_pattern = False  # it keeps a plan and a block of memory for each input shape
        options.add_session_config_entry("session.intra_op.spin_duration_us", "2000")
        options.add_session_config_entry("session.force_spinning_stop", "0" if spin else "1")
        if profiled := _profiled.get():
            options.enable_profiling, options.profile_file_prefix = True, str(profiled[0] / str(len(profiled[1])))
        with reported(f"load {graph if isinstance(graph, Path) else 'a graph'}"):
            self._session = self._open(graph, options)
        ort.sessions.add(self._session)
        if profiled:
            profiled[1].append(self._session)
        self.inputs = {value.name: TYPES.get(value.type) for value in self._session.get_inputs()}
        self.outputs = [value.name for value in self._session.get_outputs()]

    def _open(self, graph: Path | bytes, options: Any) -> Any:
        return ort.onnxruntime().InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)

    def run(self, feeds: Mapping[str, np.ndarray], outputs: Sequence[str] | None = None) -> list[np.ndarray]:
        """Run on those of `feeds` that the graph takes."""
        taken = self._taken(feeds)
        with reported("run the model"):
            return interruptibly(lambda: self._session.run(outputs, taken, run_options.get()), _is_long(taken))

    def run_in_place(self, feeds: Mapping[str, np.ndarray]) -> list[Array]:
        """The same, leaving the outputs where they were computed."""
        return self.run(feeds)

    def zeros(self, shape: Sequence[int], dtype: Any = np.float32) -> Array:
        """Memory that costs nothing until it is written. NumPy's own would come in huge pages, each paid for whole."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size <= mmap.PAGESIZE:
            return np.zeros(shape, dtype)
        return np.ndarray(shape, dtype, mmap.mmap(-1, size, access=mmap.ACCESS_COPY))

    def binding(self, replayed: bool = False) -> "Binding":
        """`replayed` promises that its shapes, and its inputs on the host, stay as they are."""
        return Binding(self, self._session)

    def _taken(self, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: np.asarray(feeds[name], dtype) for name, dtype in self.inputs.items()}


class Binding:
    """Arrays that a session reads and writes where they lie. One thread uses it at a time."""

    def __init__(self, owner: Session, session: Any) -> None:
        self._owner, self._session, self._io = owner, session, session.io_binding()
        self._held: dict[str, Array] = {}  # ONNX Runtime keeps only their addresses

    def bind(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """Bind contiguous arrays by name."""
        for arrays, bind in ((inputs, self._io.bind_input), (outputs, self._io.bind_output)):
            for name, array in arrays.items():
                if self._held.get(name) is not array:
                    self._bind(bind, name, array)
                    self._held[name] = array

    def run(self, feeds: Mapping[str, np.ndarray]) -> None:
        """Those of `feeds` that the graph takes are copied to buffers, which stay bound while their shapes hold."""
        for name, value in feeds.items():
            if name in self._owner.inputs:
                if name not in self._held or self._held[name].shape != value.shape:
                    self.bind({name: self._buffer(name, value)}, {})
                self._held[name][...] = value
        with reported("run the model"):
            interruptibly(self._run, _is_long(feeds))

    def _buffer(self, name: str, like: np.ndarray) -> Array:
        return np.empty_like(like)

    def _bind(self, bind: Callable[..., None], name: str, array: Array) -> None:
        bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)

    def _run(self) -> None:
        self._session.run_with_iobinding(self._io, run_options.get())


def _is_long(feeds: Mapping[str, np.ndarray]) -> bool:
    return any(value.size >= _LONG_INPUT for value in feeds.values())


@contextmanager
def reported(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        raise EdgewrightError(f"ONNX Runtime could not {action}: {error}") from error


def not_finite() -> EdgewrightError:
    return EdgewrightError("the model gave numbers that are not finite; check the checkpoint's weights, or use fp32")
