"""Arrays in a GPU's memory, with the little of NumPy's interface that the KV cache uses."""

import ctypes
import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from edgewright.runtime.cuda.gpu import Gpu

_ANY_DIRECTION = 4  # cudaMemcpyDefault: CUDA tells the host's addresses from its own
_MOST_PITCH = 2**31 - 1


class GpuArray:
    """Takes whole numbers and plain slices as indices. `np.asarray` brings it to the host."""

    def __init__(
        self, gpu: Gpu, address: int, shape: Sequence[int], dtype: Any, owner: object, strides: Sequence[int] = ()
    ) -> None:
        """The memory lasts for as long as `owner` does."""
        self._gpu, self._owner = gpu, owner
        self.address, self.shape, self.dtype = address, tuple(shape), np.dtype(dtype)
        self.size, self.nbytes = math.prod(shape), math.prod(shape) * self.dtype.itemsize
        self.strides = strides or [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]

    @classmethod
    def zeros(cls, gpu: Gpu, shape: Sequence[int], dtype: Any) -> "GpuArray":
        address, size = ctypes.c_void_p(), ctypes.c_size_t(max(1, math.prod(shape) * np.dtype(dtype).itemsize))
        gpu.call("cudaMalloc", ctypes.byref(address), size)
        assert address.value
        weakref.finalize(address, gpu.later, gpu.call, "cudaFree", ctypes.c_void_p(address.value)).atexit = False
        array = cls(gpu, address.value, shape, dtype, address)
        array.fill(0)
        return array

    def fill(self, zero: Literal[0]) -> None:
        """Of a contiguous array."""
        self._gpu.call("cudaMemset", ctypes.c_void_p(self.address), zero, ctypes.c_size_t(self.nbytes))

    def reshape(self, shape: Sequence[int]) -> "GpuArray":
        """Of a contiguous array."""
        return GpuArray(self._gpu, self.address, shape, self.dtype, self._owner)

    def __getitem__(self, key: Any) -> "GpuArray":
        parts = () if key is ... else key if isinstance(key, tuple) else (key,)
        address, shape, strides = self.address, [], []
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            picked = range(size)[parts[axis]] if axis < len(parts) else range(size)
            if isinstance(picked, range):
                shape.append(len(picked))
                strides.append(stride)
            address += stride * (picked.start if isinstance(picked, range) else picked)
        return GpuArray(self._gpu, address, shape, self.dtype, self._owner, strides)

    def __setitem__(self, key: Any, value: "GpuArray | np.ndarray") -> None:
        source = value if isinstance(value, GpuArray) else self._on_host(np.asarray(value, self.dtype, order="C"))
        self._gpu.do(self[key]._take, source)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        host = np.empty(self.shape, self.dtype)
        self._gpu.do(self._on_host(host)._take, self)
        return host

    def _on_host(self, array: np.ndarray) -> "GpuArray":
        return GpuArray(self._gpu, array.ctypes.data, array.shape, array.dtype, array)

    def _take(self, source: "GpuArray") -> None:
        """Copy `source` here. One call moves a run of bytes for each step along one axis: the longest that it can."""
        assert (source.shape, source.dtype) == (self.shape, self.dtype)
        if not self.size or source.address == self.address:
            return
        axes = [axis for axis in zip(self.shape, self.strides, source.strides, strict=True) if axis[0] > 1]
        run = self.dtype.itemsize
        while axes and axes[-1][1:] == (run, run):
            run *= axes.pop()[0]
        axes.sort(key=lambda axis: (max(axis[1:]) <= _MOST_PITCH, axis[0]))
        height, *pitches = axes.pop() if axes and max(axes[-1][1:]) <= _MOST_PITCH else (1, run, run)
        width, rows, pitch, source_pitch = map(ctypes.c_size_t, (run, height, *pitches))
        for index in itertools.product(*(range(size) for size, *_ in axes)):
            to, start = (
                ctypes.c_void_p(array.address + sum(at * axis[side] for at, axis in zip(index, axes, strict=True)))
                for side, array in enumerate((self, source), 1)
            )
            if height == 1:
                self._gpu.call("cudaMemcpy", to, start, width, _ANY_DIRECTION)
            else:
                self._gpu.call("cudaMemcpy2D", to, pitch, start, source_pitch, width, rows, _ANY_DIRECTION)
