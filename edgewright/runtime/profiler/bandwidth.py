"""The limit on decoding: each pass reads every weight, and memory gives only so many bytes a second."""

import functools
import math
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

_BUFFER_BYTES = 1 << 28  # several times any processor's cache
_TRIALS = 12
_FLOAT = 1
_TYPE_BYTES = {
    1: 4,
    2: 1,
    3: 1,
    4: 2,
    5: 2,
    6: 4,
    7: 8,
    9: 1,
    10: 2,
    11: 8,
    16: 2,
    21: 0.5,
    22: 0.5,
}  # by ONNX's numbers


def read_speed(threads: int) -> float:
    """The bytes a second that `threads` threads can read from memory, at best."""
    parts = np.array_split(np.ones(_BUFFER_BYTES // 4, np.int32), threads)
    best = math.inf
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIALS):
            began = time.perf_counter()
            list(pool.map(np.max, parts))
            best = min(best, time.perf_counter() - began)
    return _BUFFER_BYTES / best


@functools.lru_cache(maxsize=4)
def weight_bytes(model: Path) -> int:
    """The size of the constants that a pass of an ONNX model reads whole. A table that is only looked up is not."""
    (graph,) = _message(memoryview(model.read_bytes()))[7]
    fields, readers = _message(graph), defaultdict(set)
    for node in map(_message, fields[1]):
        for name in node[1]:
            readers[bytes(name)].add(bytes(node[4][0]))
    total = 0.0
    for tensor in map(_message, fields[5]):
        if kinds := readers[bytes(tensor[8][0])] - {b"Gather", b"GatherBlockQuantized"}:
            total += math.prod(tensor[1]) * _TYPE_BYTES[_FLOAT if kinds == {b"Cast"} else tensor[2][0]]
    return round(total)


def _message(data: memoryview) -> dict[int, list[Any]]:
    """The fields of a protobuf message by their numbers in onnx.proto. A runtime install has no library for it."""
    fields, at = defaultdict[int, list[Any]](list), 0
    while at < len(data):
        key, at = _varint(data, at)
        size = {1: 8, 5: 4}.get(key & 7)
        if size is None:
            size, at = _varint(data, at)
        if key & 7:
            fields[key >> 3].append(data[at : at + size])
            at += size
        else:
            fields[key >> 3].append(size)
    return fields


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at
