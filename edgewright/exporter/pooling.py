"""From a vector a token to a vector a text: (texts, tokens, width) to (texts, 1, width)."""

from dataclasses import dataclass

import numpy as np

from edgewright.exporter.graph import FLOAT32, Value, ints
from edgewright.exporter.layers import Function


def first(x: Value) -> Value:
    return x.op("Gather", ints(0), axis=1)


def last(x: Value) -> Value:
    return x.op("Gather", ints(-1), axis=1)


def _sum(x: Value) -> Value:
    """Token by token. ReduceSum would add in an order that depends on the number of texts."""
    return last(x.op("CumSum", np.int64(1)))


def _length(x: Value) -> Value:
    return x.op("Shape", start=1, end=2).op("Cast", to=FLOAT32)


# By sentence-transformers' names, in the order in which it joins several.
POOLINGS: dict[str, Function] = {
    "cls": first,
    "max": lambda x: x.op("ReduceMax", ints(1)),
    "mean": lambda x: _sum(x).op("Div", _length(x)),
    "mean_sqrt_len_tokens": lambda x: _sum(x).op("Div", _length(x).op("Sqrt")),
    "lasttoken": last,
}


@dataclass
class Pooled:
    """A head that reads one vector a text."""

    pooling: Function
    then: Function

    @property
    def keep(self) -> Function:
        """What the last layer need compute: one token, if that is all that the pooling reads."""
        return self.pooling if self.pooling in (first, last) else lambda x: x

    def __call__(self, x: Value) -> Value:
        return self.then(self.pooling(x))
