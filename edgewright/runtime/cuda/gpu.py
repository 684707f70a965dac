"""Finds a GPU, or says exactly why there is none, and makes every call to it from one thread."""

import ctypes
import functools
import io
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from importlib import metadata
from typing import Any, TypeVar

from edgewright.errors import EdgewrightError
from edgewright.runtime.ort import onnxruntime

T = TypeVar("T")
PROVIDER = "CUDAExecutionProvider"


class Gpu:
    """ONNX Runtime keeps captured graphs for each thread, and a call from another would spoil a capture."""

    def __init__(self, runtime: ctypes.CDLL, index: int) -> None:
        self.index, self._runtime = index, runtime
        self._worker, self._process = ThreadPoolExecutor(1, f"edgewright-cuda{index}"), os.getpid()
        self._thread = self._worker.submit(threading.get_ident).result()
        self.call("cudaSetDevice", index)

    def do(self, function: Callable[..., T], *arguments: Any) -> T:
        """The result of `function`, called in the GPU's thread."""
        if os.getpid() != self._process:
            raise EdgewrightError("CUDA does not survive a fork; start worker processes with the spawn method")
        if threading.get_ident() == self._thread:
            return function(*arguments)
        return self._worker.submit(function, *arguments).result()

    def later(self, function: Callable[..., object], *arguments: Any) -> None:
        """For finalizers, which may run in any thread and must not wait."""
        if os.getpid() == self._process:
            with suppress(RuntimeError):  # Python is shutting down, and the driver will free everything
                self._worker.submit(function, *arguments)

    def call(self, name: str, *arguments: Any) -> None:
        """A function of the CUDA runtime."""
        if status := self.do(getattr(self._runtime, name), *arguments):
            self.do(self._runtime.cudaGetLastError)  # or the next kernel would be blamed for it
            raise EdgewrightError(f"cuda:{self.index} failed in {name}: {_meaning(self._runtime, status)}")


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
