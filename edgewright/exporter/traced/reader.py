"""Reads a traced ONNX graph into one of ours, in which products and lookups are open to quantization.

Every value is computed on the inputs of the trace as it is read. That gives its type and rank, folds constants, and
says which way a branch goes.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import onnx

from edgewright.errors import EdgewrightError
from edgewright.exporter.graph import Graph, Op, Product, Step, Value, ints
from edgewright.exporter.layers import ACTIVATIONS
from edgewright.exporter.onnx_file import serialize
from edgewright.exporter.sweep import Feeds
from edgewright.exporter.weights import Weight
from edgewright.runtime.session import Session

Item = Value | np.ndarray  # an array is a constant

_CONTROL_FLOW = {"Loop", "Scan", "SequenceEmpty", "SequenceConstruct", "SplitToSequence"}


def cannot_trace(cause: str) -> EdgewrightError:
    return EdgewrightError(
        f"this model has no native builder, and its trace cannot be used: {cause}; use another architecture"
    )


def weight_of(name: str, array: np.ndarray) -> Weight:
    return Weight(name, array.shape, lambda span: np.ascontiguousarray(array[span]))


def _place(array: np.ndarray) -> Hashable:
    """The same for a matrix and for any tied or transposed view of it."""
    return array.ctypes.data, array.size


class Reader:
    def __init__(self, trace: onnx.GraphProto, feeds: Feeds, weights: Mapping[str, np.ndarray], table: np.ndarray):
        self.graph, self.samples = Graph("traced"), dict[Value, np.ndarray]()
        self._makers: dict[Value, Step] = {}
        self._done: dict[Hashable, list[Item]] = {}
        self._sessions: dict[Hashable, Session] = {}
        self._table, self._scope = table, ""
        self._names = {_place(array): name for name, array in reversed([*weights.items()])}
        self._items: dict[str, Item] = {f"model.{name}": array for name, array in weights.items()}
        for name, array in feeds.items():
            self._items[name] = value = self.graph.input(name, array.dtype)
            self.samples[value] = array
        self.outputs = [value for value in self._read(trace) if isinstance(value, Value)]

    def sample(self, item: Item) -> np.ndarray:
        return self.samples[item] if isinstance(item, Value) else item

    def made_by(self, item: Any, *kinds: str) -> Any:
        """The operator that gave `item`, if it is of one of these kinds."""
        step = self._makers.get(item) if isinstance(item, Value) else None
        return step if isinstance(step, Op) and step.kind in kinds else None

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Any:
        """An operator's output, by way of a shorter equivalent if there is one."""
        x, *others = inputs
        if kind == "Identity" or (kind == "Cast" and self.sample(x).dtype == _dtype(attributes["to"])):
            return x
        if kind == "Transpose":
            order = attributes["perm"]
            if earlier := self.made_by(x, "Transpose"):
                x, order = earlier.inputs[0], [earlier.attributes["perm"][axis] for axis in order]
            if order == sorted(order):
                return x
            return self._ops(kind, 1, [x], {"perm": order})[0] if isinstance(x, Value) else x.transpose(order)
        if kind == "ConstantOfShape":
            return self.op("Expand", attributes.get("value", np.zeros(1, np.float32)).reshape(()), x)
        if kind == "Gelu" and attributes:
            return self.op("com.microsoft.FastGelu" if attributes["approximate"] == "tanh" else kind, x)
        if kind == "Mul" and (gate := self.made_by(others[0], "Sigmoid")) and gate.inputs[0] is x:
            return self._note(ACTIVATIONS["silu"](x), self.sample(x) * self.sample(others[0]))
        return self._with_matrix(kind, inputs, attributes) or self._ops(kind, 1, [*inputs], attributes)[0]

    def _read(self, trace: onnx.GraphProto) -> list[Item]:
        self._items |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in trace.initializer}
        for node in trace.node:
            kind, self._scope = node.op_type, node.name.rpartition("/")[0].removeprefix("/model").strip("/")
            inputs = [self._items[name] if name else None for name in node.input]
            attributes = {entry.name: _attribute(entry) for entry in node.attribute}
            if kind in _CONTROL_FLOW or (kind == "NonZero" and self._varies(inputs[0])):
                raise cannot_trace(f"its steps depend on its input ({kind} in {self._scope})")
            if kind == "Constant":
                outputs = [attributes["value"]]
            elif kind == "If":  # on a shape, nearly always; the comparison with torch tries others
                taken = self.sample(self._items[node.input[0]]).item()
                outputs = self._read(attributes["then_branch" if taken else "else_branch"])
            elif len(node.output) == 1:
                outputs = [self.op(kind, *inputs, **attributes)]
            else:
                outputs = self._ops(kind, len(node.output), inputs, attributes)
            for name, item in zip(node.output, outputs, strict=True):
                self._items[name] = item
                if isinstance(item, np.ndarray):
                    self._names.setdefault(_place(item), name)
        return [self._items[output.name] for output in trace.output]

    def _varies(self, item: Any) -> bool:
        """Whether `item` depends on more than the shapes of the inputs."""
        seen, waiting = set[Value](), [item]
        while waiting:
            if isinstance(value := waiting.pop(), Value) and value not in seen and not self.made_by(value, "Shape"):
                if value not in self._makers:
                    return True
                seen.add(value)
                waiting += self._makers[value].inputs
        return False

    def _with_matrix(self, kind: str, inputs: tuple[Any, ...], attributes: Mapping[str, Any]) -> Value | None:
        """The operator as a lookup, a product or a product's bias, if it is one."""
        values = [item for item in inputs if isinstance(item, Value)]
        constants = [item for item in inputs if isinstance(item, np.ndarray) and item.dtype == np.float32]
        if len(values) != 1 or not constants or len(constants) != len(inputs) - 1:
            return None
        (x,), (constant, *bias), sample = values, constants, self.samples[values[0]]
        if kind == "Gather" and _place(constant) == _place(self._table) and sample.ndim == 2:
            return self._note(self.graph.lookup(self._weight(constant), x), constant[sample])
        if kind == "MatMul" and x is inputs[0] and constant.ndim == 2:
            return self._product(x, constant.T)
        plain = all(attributes.get(key, value) == value for key, value in {"alpha": 1, "beta": 1, "transA": 0}.items())
        if kind == "Gemm" and x is inputs[0] and plain:
            return self._product(x, constant if attributes.get("transB") else constant.T, *bias)
        step = self._makers.get(x)
        if kind == "Add" and isinstance(step, Product) and not step.bias and constant.shape == sample.shape[-1:]:
            (source,) = step.inputs
            assert isinstance(source, Value)
            return self._note(self.graph.product(source, step.weight, self._weight(constant)), sample + constant)
        return None

    def _product(self, x: Value, matrix: np.ndarray, bias: np.ndarray | None = None) -> Value:
        """Products take (rows, tokens, width), so any other rank goes by way of that."""
        sample = self.samples[x]
        if sample.ndim != 3:
            product = self._product(self.op("Reshape", x, ints(1, -1, sample.shape[-1])), matrix, bias)
            shape = self.op("Concat", self.op("Shape", x, end=-1), ints(len(matrix)), axis=0)
            return self.op("Reshape", product, shape)
        product = self.graph.product(x, self._weight(matrix), None if bias is None else self._weight(bias))
        return self._note(product, sample @ matrix.T + (0 if bias is None else bias))

    def _weight(self, array: np.ndarray) -> Weight:
        """Uses of one name are quantized together, so a matrix that is turned gets another."""
        return weight_of(self._names[_place(array)] + ".T" * (not array.flags.c_contiguous), array)

    def _ops(self, kind: str, count: int, inputs: list[Any], attributes: dict[str, Any]) -> list[Item]:
        key = (kind, count, repr(attributes), *map(_identity, inputs))
        if key not in self._done:  # the tracer repeats itself
            samples = self._compute(kind, count, [x if x is None else self.sample(x) for x in inputs], attributes)
            if any(isinstance(item, Value) for item in inputs):
                values = self.graph.ops(kind, count, *inputs, **attributes)
                self._done[key] = [self._note(value, sample) for value, sample in zip(values, samples, strict=True)]
            else:
                self._done[key] = [*samples]
        return self._done[key]

    def _compute(self, kind: str, count: int, inputs: list[Any], attributes: dict[str, Any]) -> list[np.ndarray]:
        feeds = {f"x{index}": array for index, array in enumerate(inputs) if array is not None}
        types = {name: array.dtype for name, array in feeds.items()}
        key = (kind, count, repr(attributes), *types.items())
        if key not in self._sessions:
            part = Graph("part")
            operands = [None if x is None else part.input(f"x{index}", x.dtype) for index, x in enumerate(inputs)]
            names = [value.name for value in part.ops(kind, count, *operands, **attributes)]
            ops = [step for step in part.steps if isinstance(step, Op)]
            self._sessions[key] = Session(serialize(ops, types, dict.fromkeys(names)), threads=1, pooled=False)
        return self._sessions[key].run(feeds)

    def _note(self, value: Value, sample: np.ndarray) -> Value:
        """Record an output of the newest step."""
        step = self.graph.steps[-1]
        step.scope, self._makers[value], self.samples[value] = self._scope, step, sample
        return value


def _identity(item: Item | None) -> Hashable:
    if not isinstance(item, np.ndarray):
        return item
    return item.dtype, item.shape, item.tobytes() if item.size <= 64 else (_place(item), item.strides)


def _dtype(number: int) -> np.dtype:
    return onnx.helper.tensor_dtype_to_np_dtype(number)


def _attribute(entry: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(entry)
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value
