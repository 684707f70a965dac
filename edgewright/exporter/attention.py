"""Attention's weights and geometry. sequences.py holds the operators that compute it."""

from dataclasses import dataclass, replace

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.exporter.graph import Value
from edgewright.exporter.layers import Linear, Norm
from edgewright.exporter.sequences import Heads, Tokens


@dataclass
class Attention:
    qkv: Linear  # queries, keys and values side by side
    out: Linear
    heads: Heads
    norms: tuple[Norm, Norm] | None = None  # RMS norms for each head of the queries and of the keys

    def __post_init__(self) -> None:
        if self.heads.count % self.heads.shared:
            raise EdgewrightError(f"config.json gives {self.heads.count} heads for {self.heads.shared} key-value heads")

    def __call__(self, x: Value, tokens: Tokens) -> Value:
        fitted = self._rearranged(tokens.head_multiple(self.heads))
        heads, parts = fitted.heads, [fitted.qkv(x)]
        if fitted.norms:
            parts = heads.split(parts[0])
            for index, norm in enumerate(fitted.norms):
                parts[index] = norm(parts[index].reshape(0, 0, -1, heads.size)).reshape(0, 0, -1)
        return fitted.out(tokens.attend(parts, heads))

    def _rearranged(self, multiple: int) -> "Attention":
        """The same function in the one layout that the operators take.

        There a head's size is a `multiple`, and rotation pairs all of its first half with its second. Dimensions are
        reordered and padded with zeros to get there; those that do not rotate get a frequency of zero.
        """
        size, rotary = self.heads.size, self.heads.rotary
        wider = size + -size % multiple
        layout = (
            rotary.layout(size, wider) if rotary else np.minimum(np.arange(wider), size)
        )  # `size` stands for a zero
        heads = replace(self.heads, size=wider, rotary=rotary and rotary.covering(wider))
        if np.array_equal(layout, np.arange(size)):
            return replace(self, heads=heads)

        def moved(rows: np.ndarray) -> np.ndarray:
            by_head = rows.reshape(-1, size, *rows.shape[1:])
            return np.concatenate([by_head, 0 * by_head[:, :1]], axis=1)[:, layout].reshape(-1, *rows.shape[1:])

        def norm(old: Norm) -> Norm:  # the zeros lower the mean square
            weight = old.weight.map(lambda weight: moved(weight) * (size / wider) ** 0.5, (wider,))
            return replace(old, weight=weight, epsilon=old.epsilon * size / wider)

        (outputs, width), qkv = self.qkv.weight.shape, self.qkv
        outputs = outputs // size * wider
        return Attention(
            Linear(qkv.weight.map(moved, (outputs, width)), qkv.bias and qkv.bias.map(moved, (outputs,))),
            Linear(self.out.weight.map(lambda weight: moved(weight.T).T, (width, heads.count * wider)), self.out.bias),
            heads,
            self.norms and (norm(self.norms[0]), norm(self.norms[1])),
        )


@dataclass
class CrossAttention:
    query: Linear
    key_value: Linear  # runs with the encoder, once a request
    out: Linear
    heads: Heads

    def __call__(self, x: Value, tokens: Tokens) -> Value:
        return self.out(tokens.attend_to_source(self.query(x), self.key_value, self.heads))


@dataclass
class PlacedAttention:
    """Positions are added to what gives the queries and the keys, and not to what gives the values."""

    query: Linear
    key: Linear
    value: Linear
    out: Linear
    heads: Heads
    places: Value
    source: tuple[Value, Value] | None = None  # another sequence to attend to, with its positions and without

    def __call__(self, x: Value, tokens: Tokens) -> Value:
        if self.source:
            parts = [self.query(x + self.places), self.key(self.source[0]), self.value(self.source[1])]
        else:
            widths = [self.heads.count * self.heads.size] * 2
            parts = [*Linear.fused(self.query, self.key)(x + self.places).split(*widths), self.value(x)]
        return self.out(tokens.attend(parts, self.heads))
