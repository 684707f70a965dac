"""The operators that compute a product or a lookup in each form."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from edgewright.exporter.graph import FLOAT16, FLOAT32, Graph, Lookup, Op, Operand, Product, Step, Value, ints
from edgewright.exporter.weights import Weight
from edgewright.quantize.outliers import rotation
from edgewright.quantize.rounding import Rounded

_WITH_BIAS = {"Gelu": "com.microsoft.BiasGelu", "com.microsoft.FastGelu": "com.microsoft.FastGelu"}

Matrices = Callable[[Weight], Rounded | None]  # None leaves a matrix as floats


def lower(graph: Graph, matrices: Matrices, tied: set[str]) -> Iterator[Op]:
    """The graph as ONNX operators, one matrix in memory at a time. `tied` names those both multiplied and looked up."""
    norms, activations = _private_neighbours(graph)
    absorbed = {*norms.values(), *activations.values()}
    for step in graph.steps:
        if isinstance(step, Op):
            yield from () if step in absorbed else (_in_its_width(step, step),)
            continue
        (source,), (target,) = step.inputs, step.outputs
        assert isinstance(step, Product | Lookup) and isinstance(source, Value)
        part = Graph(step.scope, prefix=f"{target.name}_")
        x, rounded = Value(part, source.name), matrices(step.weight)
        factors = rounded.smoothing if rounded and not rounded.form.weights_only else None
        if norm := norms.get(source):
            yield _in_its_width(norm if factors is None else _smoothed(norm, factors), norm)
        elif factors is not None and isinstance(step, Product):
            x *= factors
        if isinstance(step, Lookup):
            result = _look_up(x, rounded) if rounded else part.op("Gather", step.weight, x)
            result = result if factors is None else result * factors
        else:
            if rounded is None:
                result = x.op("com.microsoft.FusedMatMul", step.weight, transB=1)
            elif rounded.form.product == "integer":
                result = _integer_product(_rotated_for(x, rounded), rounded, step.weight.name in tied)
            else:
                result = _block_product(_rotated_for(x, rounded), rounded)
            if activation := activations.get(target):
                result, (target,) = result.op(_WITH_BIAS[activation.kind], step.bias), activation.outputs
            elif step.bias:
                result += step.bias
        result.name = target.name
        yield from (_in_its_width(op, step) for op in part.steps if isinstance(op, Op))


def _in_its_width(op: Op, step: Step) -> Op:
    """`op`, with half-precision constants and casts if it is part of such a `step`."""
    if not step.half:
        return op
    arrays = (item.load() if isinstance(item, Weight) else item for item in op.inputs)
    inputs: list[Operand | None] = [
        a.astype(np.float16) if isinstance(a, np.ndarray | np.generic) and a.dtype == np.float32 else a for a in arrays
    ]
    cast = {"to": FLOAT16} if op.attributes.get("to") == FLOAT32 else {}
    return replace(op, inputs=inputs, attributes=op.attributes | cast)


def _private_neighbours(graph: Graph) -> tuple[dict[Value, Op], dict[Value, Op]]:
    """The operators that can do part of a product's work for nothing, by the value that only the two share.

    A norm before it can smooth its input, and an activation after it can add its bias.
    """
    readers = Counter(value for step in graph.steps for value in step.inputs if isinstance(value, Value))
    products = [step for step in graph.steps if isinstance(step, Product)]
    before = {x for step in products if isinstance(x := step.inputs[0], Value) and readers[x] == 1}
    after = {y for step in products if step.bias and readers[y := step.outputs[0]] == 1}
    ops = [step for step in graph.steps if isinstance(step, Op)]
    norms = (op for op in ops if op.kind in ("LayerNormalization", "RMSNormalization"))
    activations = (op for op in ops if op.kind in _WITH_BIAS and not op.attributes and len(op.inputs) == 1)
    return (
        {op.outputs[0]: op for op in norms if op.outputs[0] in before},
        {x: op for op in activations if isinstance(x := op.inputs[0], Value) and x in after},
    )


def _smoothed(norm: Op, factors: np.ndarray) -> Op:
    return replace(norm, inputs=[item.load() * factors if isinstance(item, Weight) else item for item in norm.inputs])


def _rotated_for(x: Value, rounded: Rounded) -> Value:
    return _rotated(x, rotation(len(rounded.smoothing))) if rounded.form.rotated else x


def _rotated(x: Value, matrix: np.ndarray) -> Value:
    return x.reshape(0, 0, -1, len(matrix)).op("MatMul", matrix).reshape(0, 0, -1)


def _integer_product(x: Value, rounded: Rounded, tied: bool) -> Value:
    """Each token gets a scale of its own, so no token affects another."""
    codes = rounded.codes[:, 0]
    matrix = x.graph.op("Transpose", codes) if tied else codes.T  # a table is stored by rows, and turned at load
    peaks, zero = x.op("Abs").op("ReduceMax", ints(-1)), np.uint8(128)
    return (
        x.op("Div", peaks)
        .op("QuantizeLinear", np.float32(1 / 127), zero)
        .op("com.microsoft.MatMulIntegerToFloat", matrix, peaks, rounded.scales.ravel() / 127, zero)
    )


def _block_product(x: Value, rounded: Rounded) -> Value:
    scales = rounded.scales[..., 0]
    return x.op(
        "com.microsoft.MatMulNBits",
        rounded.packed(),
        scales if scales.dtype == np.float32 else x.graph.op("Cast", scales, to=FLOAT32),
        K=len(rounded.smoothing),
        N=len(scales),
        bits=rounded.form.bits,
        block_size=rounded.form.block,
        accuracy_level=0
        if rounded.form.weights_only
        else 4,  # 4 is int8 arithmetic, with a scale for each token and block
    )


def _look_up(ids: Value, rounded: Rounded) -> Value:
    """Reads the very bytes that a tied product does, and undoes their rotation."""
    graph, width = ids.graph, len(rounded.smoothing)
    if rounded.form.product == "integer":
        x = graph.op("Gather", rounded.codes[:, 0], ids).op("Cast", to=FLOAT32) * graph.op(
            "Gather", rounded.scales[:, 0], ids
        )
    else:
        x = graph.op("Gather", rounded.packed(), ids).op("Cast", to=FLOAT32) - np.float32(128)
        x = (
            (x * graph.op("Gather", rounded.scales.astype(np.float32), ids))
            .reshape(0, 0, -1)
            .op("Slice", ints(0), ints(width), ints(2))
        )
    return _rotated(x, rotation(width).T) if rounded.form.rotated else x
