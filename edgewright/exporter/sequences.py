"""The tokens that a stack reads: whole texts for an encoder, or a chunk on top of a KV cache for a decoder."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edgewright.exporter.graph import INT32, Graph, Value, ints
from edgewright.exporter.layers import Function
from edgewright.exporter.positions import RelativeBias, Rotary


@dataclass(frozen=True)
class Heads:
    count: int
    shared: int  # key-value heads
    size: int
    scale: float

    @classmethod
    def of(cls, count: int, size: int, shared: int | None = None, scale: float | None = None) -> "Heads":
        return cls(count, shared or count, size, float(size**-0.5 if scale is None else scale))


class Tokens(ABC):
    ids: Value  # (batch, tokens)

    def __init__(self, graph: Graph, ids: str) -> None:
        self.graph, self.ids = graph, graph.input(ids, np.int32)
        self._biases: dict[RelativeBias, Value] = {}

    @property
    @abstractmethod
    def positions(self) -> Value:
        """(batch or 1, tokens)"""

    @property
    @abstractmethod
    def key_positions(self) -> Value:
        """(keys,)"""

    @abstractmethod
    def attend(self, qkv: Value, heads: Heads, rotary: Rotary | None, bias: RelativeBias | None) -> Value:
        """Self-attention: (batch, tokens, heads * size)."""

    @abstractmethod
    def keep(self, x: Value) -> Value:
        """The part of `x` (batch, tokens, width) that the head reads."""

    def _bias(self, bias: RelativeBias | None) -> Value | None:
        """Computed once for all the layers that share it."""
        if bias and bias not in self._biases:
            self._biases[bias] = bias(self.positions, self.key_positions)
        return self._biases[bias] if bias else None

    def _count_to(self, end: Value) -> Value:
        return self.graph.op("Range", np.int32(0), end, np.int32(1))


class WholeTokens(Tokens):
    """Texts of one length, each token seeing all the others."""

    def __init__(self, graph: Graph, only_first: bool = False) -> None:
        super().__init__(graph, "input_ids")
        self._only_first = only_first

    @cached_property
    def key_positions(self) -> Value:
        return self._count_to(self.ids.op("Shape").op("Gather", np.int64(1)).op("Cast", to=INT32))

    @cached_property
    def positions(self) -> Value:
        return self.key_positions.op("Unsqueeze", ints(0))

    def attend(self, qkv: Value, heads: Heads, rotary: Rotary | None, bias: RelativeBias | None) -> Value:
        query, key, value = qkv.split(heads.count * heads.size, *[heads.shared * heads.size] * 2)
        return query.op(
            "Attention",
            key,
            value,
            self._bias(bias),
            q_num_heads=heads.count,
            kv_num_heads=heads.shared,
            scale=heads.scale,
        )

    def keep(self, x: Value) -> Value:
        return x.op("Slice", ints(0), ints(1), ints(1)) if self._only_first else x


class CachedTokens(Tokens):
    """A chunk of each row, seeing the tokens before it in a cache that is updated in place."""

    def __init__(self, graph: Graph, source: Value | None = None) -> None:
        """`source` is the encoder's output, in the encoder's graph."""
        super().__init__(graph, "decoder_ids")
        self._source = source
        self._rotaries: list[Rotary] = []
        self._heads: list[Heads] = []

    @property
    def geometry(self) -> dict[str, Any]:
        """What the runtime must know to make the cache."""
        ((heads, size),) = {(heads.shared, heads.size) for heads in self._heads}
        rotary = [asdict(rotary) for rotary in self._rotaries]
        return {"tensors": 2 * len(self._heads), "heads": heads, "head_size": size, "rotary": rotary}

    @property
    def positions(self) -> Value:
        return self.graph.input("positions", np.int32)

    @cached_property
    def key_positions(self) -> Value:
        return self._count_to(self.graph.input("total_length", np.int32))

    def attend(self, qkv: Value, heads: Heads, rotary: Rotary | None, bias: RelativeBias | None) -> Value:
        graph, pair = self.graph, (2 * len(self._heads), 2 * len(self._heads) + 1)
        self._heads.append(heads)
        if rotary and rotary not in self._rotaries:
            self._rotaries.append(rotary)
        tables = [graph.input(f"{part}.{self._rotaries.index(rotary)}") if rotary else None for part in ("cos", "sin")]
        output, *present = graph.ops(
            "com.microsoft.GroupQueryAttention",
            3,
            *(qkv, None, None),
            *(graph.input(f"past.{index}") for index in pair),
            *(graph.input(name, np.int32) for name in ("last_positions", "total_length")),
            *(*tables, None, self._bias(bias)),
            num_heads=heads.count,
            kv_num_heads=heads.shared,
            scale=heads.scale,
            do_rotary=int(rotary is not None),
        )
        for index, value in zip(pair, present, strict=True):
            graph.output(f"present.{index}", value)
        return output

    def attend_to_source(self, query: Value, key_value: Function, heads: Heads) -> Value:
        assert self._source
        encoder, width = self._source.graph, heads.count * heads.size
        cross = []
        with encoder.scope("cross-attention keys and values"):
            for part in key_value(self._source).split(width, width):
                name = f"cross.{len(encoder.outputs)}"
                encoder.output(name, part.reshape(0, 0, heads.count, heads.size).op("Transpose", perm=[0, 2, 1, 3]))
                cross.append(self.graph.input(name))
        # The beams of a request become the queries of one row, so they read one copy of the keys and values.
        lengths = self.graph.input("source_lengths", np.int32)
        by_request = query.op("Reshape", lengths.op("Shape").op("Concat", ints(-1, width), axis=0))
        output = by_request.op(
            "com.microsoft.MultiHeadAttention",
            *(*cross, None, lengths),
            num_heads=heads.count,
            scale=heads.scale,
            mask_filter_value=-1e30,
        )
        return output.op("Reshape", query.op("Shape"))

    def keep(self, x: Value) -> Value:
        return x.op("Slice", self.graph.input("first_kept", np.int64), ints(2**31), ints(1))
