"""Finds a GPU, or says exactly why there is none, and makes every call to it from one thread."""

import ctypes
import functools
import io
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import redirect_stdout
from importlib import metadata
from typing import Any, TypeVar

from edgewright.errors import EdgewrightError
from edgewright.runtime.ort import onnxruntime

T = TypeVar("T")
PROVIDER = "CUDAExecutionProvider"
_RELAXED = 2  # this thread may allocate while another, for another GPU, captures a graph

_Job = tuple[Future[Any], Callable[[], Any]]


class Gpu:
    """ONNX Runtime keeps captured graphs for each thread, and a call from another would spoil a capture."""

    def __init__(self, runtime: ctypes.CDLL, index: int) -> None:
        self.index, self._runtime, self._process = index, runtime, os.getpid()
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()  # the one queue that a finalizer can safely add to
        self._thread = threading.Thread(target=self._work, name=f"edgewright-cuda{index}", daemon=True)
        self._thread.start()
        self.call("cudaSetDevice", index)
        self.call("cudaThreadExchangeStreamCaptureMode", ctypes.byref(ctypes.c_int(_RELAXED)))

    def do(self, function: Callable[..., T], *arguments: Any) -> T:
        """The result of `function`, called in the GPU's thread."""
        if os.getpid() != self._process:
            raise EdgewrightError("CUDA does not survive a fork; start worker processes with the spawn method")
        if threading.current_thread() is self._thread:
            return function(*arguments)
        return self.later(function, *arguments).result()

    def later(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """The same without waiting, which a finalizer must not do."""
        result = Future[T]()
        self._jobs.put((result, functools.partial(function, *arguments)))
        return result

    def _work(self) -> None:
        while True:
            _settle(*self._jobs.get())

    def call(self, name: str, *arguments: Any) -> None:
        """A function of the CUDA runtime."""
        if status := self.do(getattr(self._runtime, name), *arguments):
            self.do(self._runtime.cudaGetLastError)  # or the next kernel would be blamed for it
            raise EdgewrightError(f"cuda:{self.index} failed in {name}: {_meaning(self._runtime, status)}")


def _settle(result: Future[T], job: Callable[[], T]) -> None:
    try:
        result.set_result(job())
    except Exception as error:
        result.set_exception(error)


@functools.cache
def find_gpu(device: str) -> Gpu:
    """`device` is "cuda" or "cuda:N"."""
    if device == "cuda":
        return find_gpu("cuda:0")
    runtime, index, count = _runtime(), int(device.partition(":")[2]), ctypes.c_int()
    if (status := runtime.cudaGetDeviceCount(ctypes.byref(count))) or not count.value:
        raise EdgewrightError(
            f"there is no GPU that CUDA can use ({_meaning(runtime, status) if status else 'none is visible'}); "
            "check nvidia-smi, the driver's version and CUDA_VISIBLE_DEVICES, or export for the CPU"
        )
    if index >= count.value:
        raise EdgewrightError(f"there is no GPU {device}; the last that CUDA sees is cuda:{count.value - 1}")
    return Gpu(runtime, index)


def _runtime() -> ctypes.CDLL:
    if all(next(iter(metadata.distributions(name=name)), None) for name in ("onnxruntime", "onnxruntime-gpu")):
        raise EdgewrightError(
            "both onnxruntime and onnxruntime-gpu are installed, and they overwrite each other; "
            "run `pip uninstall onnxruntime onnxruntime-gpu`, then install Edgewright with its [gpu] extra"
        )
    ort = onnxruntime()
    if PROVIDER not in ort.get_available_providers():
        raise EdgewrightError(
            "the CPU build of ONNX Runtime is installed, which cannot use a GPU; "
            "run `pip uninstall onnxruntime`, then install Edgewright with its [gpu] extra"
        )
    with redirect_stdout(io.StringIO()):  # it prints its failures among a program's results
        ort.preload_dlls()
    major = ort.cuda_version.partition(".")[0]
    try:
        libraries = [
            ctypes.CDLL(f"{name}64_{major}.dll" if os.name == "nt" else f"lib{name}.so.{major}")
            for name in ("cudart", "cublas")
        ]
    except OSError as error:
        raise EdgewrightError(
            f"the libraries of CUDA {major} are missing ({error}); run `pip install 'onnxruntime-gpu[cuda,cudnn]'`"
        ) from error
    return libraries[0]


def _meaning(runtime: ctypes.CDLL, status: int) -> str:
    runtime.cudaGetErrorString.restype = ctypes.c_char_p
    return runtime.cudaGetErrorString(status).decode()
