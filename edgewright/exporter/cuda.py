"""What a graph does otherwise on a GPU, apart from its precision."""

from dataclasses import replace

import numpy as np

from edgewright.exporter.graph import INT32, INT64, Graph, Op, Value, ints


def for_cuda(graph: Graph) -> Graph:
    """Changes `graph` in place."""
    steps, graph.steps = graph.steps, []
    for step in steps:
        if isinstance(step, Op) and step.kind in _REPLACED:
            start = len(graph.steps)
            _REPLACED[step.kind](step)
            graph.steps[-1].outputs = step.outputs
            graph.steps[start:] = [replace(new, scope=step.scope) for new in graph.steps[start:]]
        else:
            graph.steps.append(step)
    if graph.name == "decoder":
        logits = graph.outputs[-1]
        with graph.scope("head"):
            graph.output("best", _best(logits), np.int32)
        graph.output_types["logits"] = graph.output_types.pop("logits")  # they stay the last output
    return graph


def _cross_attention(step: Op) -> None:
    """ONNX's own operator keeps the flash kernel when rows have lengths, and needs no cuDNN."""
    query, key, value, _, lengths = [*step.inputs, None, None][:5]
    assert isinstance(query, Value)
    by_head = query.reshape(0, 0, step.attributes["num_heads"], -1).op("Transpose", perm=[0, 2, 1, 3])
    valid = lengths.op("Cast", to=INT64) if isinstance(lengths, Value) else None
    output = by_head.op("Attention", key, value, None, None, None, valid, scale=step.attributes["scale"])
    output.op("Transpose", perm=[0, 2, 1, 3]).reshape(0, 0, -1)


def _max_pool(step: Op) -> None:
    """CUDA has no kernel for it at this opset. It is the largest of shifted copies, along one axis at a time."""
    size, stride, margin = (step.attributes[name][0] for name in ("kernel_shape", "strides", "pads"))
    assert isinstance(step.inputs[0], Value)
    x = step.inputs[0].op("Pad", ints(*[0, 0, margin, margin] * 2), mode="edge")
    for axis in (2, 3):
        spans = ((ints(start), ints(start + 1 - size or 2**31)) for start in range(size))
        x = x.graph.op("Max", *(x.op("Slice", *span, ints(axis), ints(stride)) for span in spans))


_REPLACED = {"com.microsoft.MultiHeadAttention": _cross_attention, "MaxPool": _max_pool}


def _best(logits: Value) -> Value:
    """The likeliest tokens, so that greedy search brings only those to the host; -1 where that logit is not finite."""
    index = logits.op("ArgMax", axis=-1)
    finite = logits.op("GatherElements", index, axis=-1).op("Abs").op("Less", np.float32(np.inf))
    return finite.op("Where", index.op("Cast", to=INT32), np.int32(-1)).op("Squeeze", ints(-1))
