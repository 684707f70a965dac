"""Turns operators into an ONNX model. This is the only module that knows onnx_ir."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO

import numpy as np
import onnx_ir as ir

from edgewright.bundle import WEIGHTS
from edgewright.exporter.graph import Op, Operand, Value
from edgewright.exporter.weights import Weight

OPSETS = {"": 24, "com.microsoft": 1}  # from 25 on, Attention has no kernel and is silently spelt out
_INLINE_BYTES = 1024

# The axes of each input and output, by its name up to any dot.
_AXES: dict[str, Sequence[str | int | None]] = {
    **dict.fromkeys(("input_ids", "token_type_ids", "decoder_ids", "positions"), ("rows", "tokens")),
    **dict.fromkeys(("past", "present", "cross"), (None,) * 4),
    **dict.fromkeys(("cos", "sin"), ("capacity", None)),
    "kept_positions": ("rows", "kept"),
    "best": ("rows", None),
    "last_positions": ("rows",),
    "source_lengths": ("requests",),
    "total_length": (),
    "first_kept": (1,),
    "features": ("rows", "frames", None),
    "pixels": (1, "height", "width", 3),
    **dict.fromkeys(("embedding", "logits", "detections"), ("rows", None, None)),
}


class WeightFile:
    """The file of tensors that a bundle's graphs share. Equal bytes are stored once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[bytes, int] = {}

    def add(self, array: np.ndarray, digest: bytes, name: str) -> ir.ExternalTensor:
        if digest not in self._offsets:
            alignment = 65536 if array.nbytes >= 1 << 22 else 64  # what can be mapped whole on any system
            self._file.write(bytes(-self._file.tell() % alignment))
            self._offsets[digest] = self._file.tell()
            self._file.write(array.data)
        kind = ir.DataType.from_numpy(array.dtype)
        return ir.ExternalTensor(
            WEIGHTS, self._offsets[digest], array.nbytes, kind, shape=ir.Shape(array.shape), name=name
        )


def serialize(
    ops: Iterable[Op],
    inputs: Mapping[str, np.dtype],
    outputs: Mapping[str, np.dtype | None],
    weights: WeightFile | None = None,
) -> bytes:
    """A bundle's graph, whose large tensors go to `weights`; or, without that, a fragment that holds its own."""
    values = {
        name: ir.Value(name=name, type=ir.TensorType(ir.DataType.from_numpy(kind))) for name, kind in inputs.items()
    }
    constants: dict[object, ir.Value] = {}

    def operand(item: Operand | None) -> ir.Value | None:
        if item is None or isinstance(item, Value):
            return values[item.name] if item else None
        array = np.asarray(item.load() if isinstance(item, Weight) else item, order="C")
        digest = hashlib.sha256(array.data).digest()
        key, name = (digest, array.dtype, array.shape), f"c{len(constants)}"
        if key not in constants:
            stored = (
                weights.add(array, digest, name)
                if weights and array.nbytes > _INLINE_BYTES
                else ir.tensor(array, name=name)
            )
            constants[key] = ir.Value(name=name, const_value=stored)
        return constants[key]

    nodes = []
    for op in ops:
        domain, _, kind = op.kind.rpartition(".")
        operands = [operand(item) for item in op.inputs]
        while operands[-1] is None:
            operands.pop()
        values |= {value.name: ir.Value(name=value.name) for value in op.outputs}
        results = [values[value.name] for value in op.outputs]
        nodes.append(
            ir.node(kind, operands, op.attributes, domain=domain, outputs=results, name=f"{op.scope}/{results[0].name}")
        )
    if weights:
        for name in (*inputs, *outputs):
            values[name].shape = ir.Shape(_AXES[name.partition(".")[0]])
    for name, dtype in outputs.items():
        if dtype is not None:
            values[name].type = ir.TensorType(ir.DataType.from_numpy(dtype))
    graph = ir.Graph(
        [values[name] for name in inputs],
        [values[name] for name in outputs],
        nodes=nodes,
        initializers=list(constants.values()),
        opset_imports=OPSETS,
        name="edgewright",
    )
    return ir.to_proto(ir.Model(graph, ir_version=11, producer_name="edgewright")).SerializeToString()
