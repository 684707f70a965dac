"""Attention's weights and geometry. sequences.py holds the operators that compute it."""

from dataclasses import dataclass, replace

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.exporter.graph import Value
from edgewright.exporter.layers import Linear
from edgewright.exporter.positions import RelativeBias, Rotary
from edgewright.exporter.sequences import CachedTokens, Heads, Tokens


@dataclass
class Attention:
    qkv: Linear  # queries, keys and values side by side
    out: Linear
    heads: Heads
    rotary: Rotary | None = None
    bias: RelativeBias | None = None

    def __post_init__(self) -> None:
        if self.heads.count % self.heads.shared:
            raise EdgewrightError(f"config.json gives {self.heads.count} heads for {self.heads.shared} key-value heads")

    def __call__(self, x: Value, tokens: Tokens) -> Value:
        fitted = self._widened(16 if self.rotary else 8) if isinstance(tokens, CachedTokens) else self
        return fitted.out(tokens.attend(fitted.qkv(x), fitted.heads, fitted.rotary, self.bias))

    def _widened(self, multiple: int) -> "Attention":
        """The same function, with heads padded by zeros to a size that the caching operator accepts."""
        size = self.heads.size
        extra = -size % multiple
        if not extra:
            return self
        halves = 2 if self.rotary else 1  # rotation pairs a head's two halves, so each is padded alone

        def padded(rows: np.ndarray) -> np.ndarray:
            parts = rows.reshape(-1, size // halves, *rows.shape[1:])
            return np.pad(parts, [(0, 0), (0, extra // halves), *[(0, 0)] * (rows.ndim - 1)]).reshape(
                -1, *rows.shape[1:]
            )

        (outputs, width), inner = self.qkv.weight.shape, self.heads.count * (size + extra)
        outputs = outputs // size * (size + extra)
        return Attention(
            Linear(
                self.qkv.weight.map(padded, (outputs, width)), self.qkv.bias and self.qkv.bias.map(padded, (outputs,))
            ),
            Linear(self.out.weight.map(lambda weight: padded(weight.T).T, (width, inner)), self.out.bias),
            replace(self.heads, size=size + extra),
            self.rotary and replace(self.rotary, frequencies=self.rotary.frequencies + (0.0,) * (extra // 2)),
        )


@dataclass
class CrossAttention:
    query: Linear
    key_value: Linear  # runs in the encoder's graph, once a request
    out: Linear
    heads: Heads

    def __call__(self, x: Value, tokens: Tokens) -> Value:
        assert isinstance(tokens, CachedTokens)
        return self.out(tokens.attend_to_source(self.query(x), self.key_value, self.heads))
