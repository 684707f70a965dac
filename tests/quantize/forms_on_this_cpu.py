"""Runs each form as ONNX Runtime does. As a script, for emulators, it prints each form's error as JSON."""

import json

import numpy as np

from edgewright.exporter.graph import Graph
from edgewright.exporter.lowering import lower
from edgewright.exporter.onnx_file import serialize
from edgewright.exporter.weights import Weight
from edgewright.quantize.forms import LADDERS
from edgewright.quantize.rounding import round_to_nearest
from edgewright.runtime.session import Session

FORMS = LADDERS["cpu"]["int4"][:-1]


def run(weights, rounded, inputs):
    """The product of float `inputs` (1, tokens, width), or the lookup of integer ones (1, tokens)."""
    graph, weight = Graph("test"), Weight("w", weights.shape, lambda span: weights[span])
    x = graph.input("x", inputs.dtype)
    graph.output("y", graph.product(x, weight, None) if inputs.ndim == 3 else graph.lookup(weight, x))
    return Session(serialize(lower(graph, lambda _: rounded, set()), {"x": inputs.dtype}, {"y": None}), 1).run(
        {"x": inputs}
    )[0]


def relative(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def errors():
    """On uniform values, which saturate 16-bit sums most readily. "unguarded" uses all 8 bits of every weight."""
    random = np.random.default_rng(0)
    weights, inputs = (random.uniform(-1, 1, shape).astype(np.float32) for shape in ((64, 256), (1, 8, 256)))
    rounded = {form.name: round_to_nearest(weights, form, np.ones(256, np.float32)) for form in FORMS}
    rounded["unguarded"] = plain = round_to_nearest(weights, rounded["int8"].form, np.ones(256, np.float32))
    plain.codes[:, 0], plain.scales[:] = np.rint(weights * 127), 1 / 127
    return {name: relative(run(weights, matrix, inputs), inputs @ weights.T) for name, matrix in rounded.items()}


if __name__ == "__main__":
    print(json.dumps(errors()))
