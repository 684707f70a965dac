"""ONNX Runtime sessions, with the settings and guards that every graph needs."""

import ctypes
import functools
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.errors import EdgewrightError

_alive: weakref.WeakSet[Any] = weakref.WeakSet()
_profiled: ContextVar[tuple[Path, list[Any]] | None] = ContextVar("profiled", default=None)


@functools.cache
def onnxruntime() -> Any:
    """The onnxruntime module, imported with its telemetry off unless the user has chosen otherwise."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime as ort
    except ImportError as error:
        raise EdgewrightError("ONNX Runtime is not installed; install Edgewright with its [cpu] extra") from error
    if tuple(map(int, ort.__version__.split(".")[:2])) < (1, 32):
        raise EdgewrightError(f"ONNX Runtime {ort.__version__} is too old; install 1.32 or later")
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_never_destroy_inherited_sessions)
    return ort


def _never_destroy_inherited_sessions() -> None:
    """Destroying a session joins its threads. A forked child has none of them, and would hang or crash."""
    for session in _alive:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


@contextmanager
def operator_profiles(folder: Path) -> Iterator[list[Path]]:
    """Sessions opened inside time every operator, which slows them. Afterwards the list holds a trace of each."""
    sessions, traces = list[Any](), list[Path]()
    before = _profiled.set((folder, sessions))
    try:
        yield traces
    finally:
        _profiled.reset(before)
        traces += [Path(session.end_profiling()) for session in sessions]


class Session:
    """One graph, ready to run. Several threads may run it at once."""

    def __init__(self, graph: Path | bytes, threads: int, *, spin: bool = True, pooled: bool = True) -> None:
        """`spin` keeps the workers awake for a moment after a run: right unless another session runs next.

        `pooled` keeps freed memory for the next run. The pool lives for as long as any output does.
        """
        ort = onnxruntime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures arrive as exceptions
        # The graphs are written in their final form. The higher levels would only add fusions that are slower.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.enable_cpu_mem_arena = pooled
        options.enable_mem_pattern = False  # it keeps a plan and a block of memory for each input shape
        options.add_session_config_entry("session.intra_op.spin_duration_us", "2000")
        options.add_session_config_entry("session.force_spinning_stop", "0" if spin else "1")
        if profiled := _profiled.get():
            options.enable_profiling, options.profile_file_prefix = True, str(profiled[0] / str(len(profiled[1])))
        with _reported(f"load {graph if isinstance(graph, Path) else 'a graph'}"):
            self._session = ort.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)
        _alive.add(self._session)
        if profiled:
            profiled[1].append(self._session)
        self.inputs = {value.name for value in self._session.get_inputs()}
        self.outputs = [value.name for value in self._session.get_outputs()]

    def run(self, feeds: Mapping[str, np.ndarray], outputs: Sequence[str] | None = None) -> list[np.ndarray]:
        """Run on those of `feeds` that the graph takes."""
        with _reported("run the model"):
            return self._session.run(outputs, {name: feeds[name] for name in self.inputs})

    def binding(self) -> "Binding":
        return Binding(self._session, self.inputs)


class Binding:
    """Arrays that a session reads and writes where they lie. One thread uses it at a time."""

    def __init__(self, session: Any, inputs: set[str]) -> None:
        self._session, self._inputs = session, inputs
        self._io = session.io_binding()
        self._held: dict[str, np.ndarray] = {}  # ONNX Runtime keeps only their addresses

    def bind(self, inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray]) -> None:
        """Bind contiguous arrays by name, passing over inputs that the graph does not take."""
        for name, array in inputs.items():
            if name in self._inputs:
                self._io.bind_cpu_input(name, array)
        for name, array in outputs.items():
            self._io.bind_output(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        self._held.update(inputs, **outputs)

    def run(self) -> None:
        with _reported("run the model"):
            self._session.run_with_iobinding(self._io)


@contextmanager
def _reported(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        raise EdgewrightError(f"ONNX Runtime could not {action}: {error}") from error


def not_finite() -> EdgewrightError:
    return EdgewrightError("the model gave numbers that are not finite; check the checkpoint's weights, or use fp32")
