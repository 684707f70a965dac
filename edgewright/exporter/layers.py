"""The parts that families are made of. Each holds lazy weights, and adds its steps to a graph when called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from edgewright.exporter.config import Config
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


@dataclass
class Norm:
    """Layer normalization; without a bias, RMS normalization."""

    weight: Weight
    bias: Weight | None
    epsilon: float

    @classmethod
    def layer(cls, weights: Weights, width: int, epsilon: float) -> "Norm":
        return cls(weights.get("weight", width), weights.get("bias", width), epsilon)

    @classmethod
    def rms(cls, weights: Weights, width: int, epsilon: float) -> "Norm":
        return cls(weights.get("weight", width), None, epsilon)

    def __call__(self, x: Value) -> Value:
        if self.bias:
            return x.op("LayerNormalization", self.weight, self.bias, epsilon=float(self.epsilon))
        return x.op("RMSNormalization", self.weight, epsilon=float(self.epsilon))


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
    norm: Norm | None = None

    def __call__(self, tokens: "Tokens") -> Value:
        graph = tokens.graph
        x = graph.lookup(self.table, tokens.ids)
        if self.types:
            x += graph.op("Gather", self.types, graph.input("token_type_ids", np.int32))
        if self.positions:
            x += graph.op("Gather", self.positions, tokens.positions)
        return self.norm(x) if self.norm else x


Branch = tuple[Norm, Callable[[Value, "Tokens"], Value]]  # a body whose output joins the residual stream, and its norm


@dataclass
class Stack:
    """An encoder or a decoder."""

    embedding: Embedding
    layers: Sequence[Sequence[Branch]]  # each ends with its MLP
    max_tokens: int
    final_norm: Norm | None = None
    norm_first: bool = True  # whether a norm comes before its body, or after the sum

    def __call__(self, tokens: "Tokens") -> Value:
        """Hidden states (batch, kept tokens, width)."""
        with tokens.graph.scope("embedding"):
            x = self.embedding(tokens)
        for index, layer in enumerate(self.layers):
            for norm, body in layer:
                with tokens.graph.scope(f"layer {index}/{type(body).__name__}"):
                    if index == len(self.layers) - 1 and body is layer[-1][1]:
                        x = tokens.keep(x)  # no attention follows, so tokens that nobody reads stop here
                    x = x + body(norm(x), tokens) if self.norm_first else norm(x + body(x, tokens))
        return self.final_norm(x) if self.final_norm else x


@dataclass
class Architecture:
    """What a family makes of a checkpoint. A head is read only for the task that is exported."""

    encoder: Stack | None = None
    decoder: Stack | None = None
    heads: dict[str, Callable[[], Function]] = field(default_factory=dict)


def output_matrix(config: Config, weights: Weights, table: Weight, tied: bool, name: str = "lm_head.weight") -> Linear:
    """The stored output matrix wherever there is one, whatever the config says of tying; else the token table."""
    if name not in weights and config.get("tie_word_embeddings", tied):
        return Linear(table)
    stored = weights.get(name, *table.shape)
    return Linear(table if name in weights and stored.same_as(table) else stored)
