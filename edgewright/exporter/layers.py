"""The parts that families are made of. Each holds lazy weights, and adds its steps to a graph when called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from edgewright.exporter.graph import Value
from edgewright.exporter.weights import Weight, Weights, stacked

if TYPE_CHECKING:
    from edgewright.exporter.sequences import Tokens

Function = Callable[[Value], Value]

ACTIVATIONS: dict[str, Function] = {
    "gelu": lambda x: x.op("Gelu"),
    "relu": lambda x: x.op("Relu"),
    "tanh": lambda x: x.op("Tanh"),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), lambda x: x.op("com.microsoft.FastGelu")),
    **dict.fromkeys(("silu", "swish"), lambda x: x.op("com.microsoft.QuickGelu", alpha=1.0)),
}


def chain(*functions: Function) -> Function:
    def apply(x: Value) -> Value:
        for function in functions:
            x = function(x)
        return x

    return apply


@dataclass
class Linear:
    weight: Weight  # (outputs, inputs)
    bias: Weight | None = None

    @classmethod
    def read(cls, weights: Weights, inputs: int, outputs: int, bias: bool = True) -> "Linear":
        return cls(weights.get("weight", outputs, inputs), weights.get("bias", outputs) if bias else None)

    @classmethod
    def fused(cls, *parts: "Linear") -> "Linear":
        """One product that gives the outputs of `parts` side by side."""
        biases = [part.bias for part in parts if part.bias]
        return cls(stacked([part.weight for part in parts]), stacked(biases) if biases else None)

    def __call__(self, x: Value) -> Value:
        return x.graph.product(x, self.weight, self.bias)

    def unrounded(self, x: Value) -> Value:
        """The same, with a matrix that stays float at every precision."""
        product = x.op("MatMul", self.weight.transposed())
        return product + self.bias if self.bias else product


@dataclass
class Norm:
    operator: str
    weight: Weight
    bias: Weight | None
    epsilon: float

    @classmethod
    def layer(cls, weights: Weights, width: int, epsilon: float, bias: bool = True) -> "Norm":
        return cls(
            "LayerNormalization", weights.get("weight", width), weights.get("bias", width) if bias else None, epsilon
        )

    @classmethod
    def rms(cls, weights: Weights, width: int, epsilon: float) -> "Norm":
        return cls("RMSNormalization", weights.get("weight", width), None, epsilon)

    def __call__(self, x: Value) -> Value:
        return x.op(self.operator, self.weight, self.bias, epsilon=float(self.epsilon))


@dataclass
class MLP:
    up: Linear  # when gated, the gate's outputs and then the others
    activation: Function
    down: Linear

    def __call__(self, x: Value, tokens: "Tokens") -> Value:
        inner, hidden = self.down.weight.shape[1], self.up(x)
        if self.up.weight.shape[0] == inner:
            return self.down(self.activation(hidden))
        gate, linear = hidden.split(inner, inner)
        return self.down(self.activation(gate) * linear)


@dataclass
class Embedding:
    table: Weight
    positions: Weight | None = None
    types: Weight | None = None
    then: Function = field(default_factory=chain)
    scale: float = 1.0

    def __call__(self, tokens: "Tokens") -> Value:
        graph = tokens.graph
        x = graph.lookup(self.table, tokens.ids)
        if self.scale != 1:
            x *= np.float32(self.scale)
        if self.types:
            x += graph.op("Gather", self.types, graph.input("token_type_ids", np.int32))
        if self.positions:
            x += graph.op("Gather", self.positions, tokens.positions)
        return self.then(x)


@dataclass
class Branch:
    """A body whose output joins the residual stream."""

    norm: Function
    body: Callable[[Value, "Tokens"], Value]
    after: Function = field(default_factory=chain)  # on the body's output, before the sum


@dataclass
class Stack:
    """An encoder or a decoder."""

    embedding: Callable[["Tokens"], Value]
    layers: Sequence[Sequence[Branch]]  # each ends with its MLP
    max_tokens: int
    final_norm: Norm | None = None
    norm_first: bool = True  # whether a norm comes before its body, or after the sum

    def __call__(self, tokens: "Tokens") -> Value:
        """Hidden states (batch, kept tokens, width)."""
        with tokens.graph.scope("embedding"):
            x = self.embedding(tokens)
        for index, layer in enumerate(self.layers):
            for branch in layer:
                with tokens.graph.scope(f"layer {index}/{type(branch.body).__name__}"):
                    if branch is self.layers[-1][-1]:
                        x = tokens.keep(x)  # no attention follows, so tokens that nobody reads stop here
                    x += branch.after(branch.body(branch.norm(x) if self.norm_first else x, tokens))
                    x = x if self.norm_first else branch.norm(x)
        return self.final_norm(x) if self.final_norm else x
