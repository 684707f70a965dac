"""A graph as layers describe it: ONNX operators, and products with weights whose form is chosen later."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgewright.exporter.weights import Weight

FLOAT32, INT32, INT64, FLOAT16 = 1, 6, 7, 10  # ONNX's numbers for the types


@dataclass(eq=False)
class Value:
    graph: "Graph"
    name: str

    def op(self, kind: str, *others: "Operand | None", **attributes: Any) -> "Value":
        """Apply an operator to this value and `others`. A kind such as "com.microsoft.FastGelu" names its domain."""
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: "Operand") -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self.op("Mul", other)

    def split(self, *widths: int) -> list["Value"]:
        return self.graph.ops("Split", len(widths), self, ints(*widths), axis=-1)

    def reshape(self, *shape: int) -> "Value":
        return self.op("Reshape", ints(*shape))


Operand = Value | Weight | np.ndarray | np.generic


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


@dataclass(eq=False)
class Step:
    scope: str
    inputs: list[Operand | None]
    outputs: list[Value]
    half: bool = field(default=False, kw_only=True)  # whether its floats, weights included, are half precision


@dataclass(eq=False)
class Op(Step):
    kind: str
    attributes: dict[str, Any]


@dataclass(eq=False)
class Product(Step):
    """input @ weight.T + bias"""

    weight: Weight  # (outputs, inputs)
    bias: Weight | None


@dataclass(eq=False)
class Lookup(Step):
    """weight[input]"""

    weight: Weight


class Graph:
    def __init__(self, name: str, prefix: str = "") -> None:
        self.name, self._prefix = name, prefix or name[0]
        self.inputs: dict[str, tuple[Value, np.dtype]] = {}
        self.outputs: list[Value] = []
        self.output_types: dict[str, np.dtype] = {}
        self.steps: list[Step] = []
        self._scope = name
        self._numbers = itertools.count()

    def input(self, name: str, dtype: type | np.dtype = np.float32) -> Value:
        """The input called `name`. A graph has only the inputs that its layers ask for."""
        return self.inputs.setdefault(name, (Value(self, name), np.dtype(dtype)))[0]

    def output(self, name: str, value: Value, dtype: type = np.float32) -> None:
        value.name, self.output_types[name] = name, np.dtype(dtype)
        self.outputs.append(value)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Name the steps made inside, for people who read a profile."""
        outer, self._scope = self._scope, f"{self._scope}/{name}"
        yield
        self._scope = outer

    def op(self, kind: str, *inputs: Operand | None, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, count: int, *inputs: Operand | None, **attributes: Any) -> list[Value]:
        """An operator with `count` outputs."""
        return self._add(Op(self._scope, list(inputs), self._values(count), kind, attributes))

    def product(self, x: Value, weight: Weight, bias: Weight | None) -> Value:
        return self._add(Product(self._scope, [x], self._values(1), weight, bias))[0]

    def lookup(self, table: Weight, ids: Value) -> Value:
        return self._add(Lookup(self._scope, [ids], self._values(1), table))[0]

    def _values(self, count: int) -> list[Value]:
        return [Value(self, f"{self._prefix}{next(self._numbers)}") for _ in range(count)]

    def _add(self, step: Step) -> list[Value]:
        self.steps.append(step)
        return list(step.outputs)
