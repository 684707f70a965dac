"""The tokens that a stack reads: whole texts for an encoder, or a chunk on top of a KV cache for a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgewright.exporter.graph import FLOAT32, INT32, INT64, Graph, Value, ints
from edgewright.exporter.layers import Function
from edgewright.exporter.positions import RelativeBias, Rotary


@dataclass(frozen=True)
class Heads:
    count: int
    shared: int  # key-value heads
    size: int
    scale: float
    rotary: Rotary | None = None
    bias: RelativeBias | None = None
    window: int | None = None  # a token sees only those less than this far away

    @classmethod
    def of(cls, count: int, size: int, shared: int | None = None, scale: float | None = None, **more: Any) -> "Heads":
        return cls(count, shared or count, size, float(size**-0.5 if scale is None else scale), **more)

    def split(self, qkv: Value) -> list[Value]:
        return qkv.split(self.count * self.size, self.shared * self.size, self.shared * self.size)


class Tokens(ABC):
    def __init__(self, ids: Value, source: Value | None) -> None:
        """`ids` is (batch, tokens). `source` is the output of an encoder, for cross-attention."""
        self.graph, self.ids, self._source = ids.graph, ids, source
        self._shared: dict[Hashable, Value] = {}

    @property
    @abstractmethod
    def positions(self) -> Value:
        """(batch or 1, tokens)"""

    @property
    @abstractmethod
    def key_positions(self) -> Value:
        """(keys,)"""

    @abstractmethod
    def head_multiple(self, heads: Heads) -> int:
        """What the attention operator needs a head's size to be a multiple of."""

    @abstractmethod
    def attend(self, qkv: list[Value], heads: Heads) -> Value:
        """Self-attention, from queries, keys and values apart or side by side: (batch, tokens, heads * size)."""

    @abstractmethod
    def attend_to_source(self, query: Value, key_value: Function, heads: Heads) -> Value: ...

    @abstractmethod
    def keep(self, x: Value) -> Value:
        """The part of `x` (batch, tokens, width) that the head reads."""

    def _once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """A value that all the layers share."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def _distances(self) -> Value:
        """From each query to each key: (batch or 1, tokens, keys)."""
        return self._once("distances", lambda: self.key_positions - self.positions.op("Unsqueeze", ints(-1)))

    def _bias(self, bias: RelativeBias | None) -> Value | None:
        return self._once(bias, lambda: bias(self._distances())) if bias else None

    def _count_to(self, end: Callable[[], Value]) -> Value:
        return self._once("count", lambda: self.graph.op("Range", np.int32(0), end(), np.int32(1)))


class WholeTokens(Tokens):
    """Texts of one length, with no cache. Each token sees all the others or, given a `source`, those before it."""

    def __init__(self, ids: Value, keep: Function = lambda x: x, source: Value | None = None) -> None:
        super().__init__(ids, source)
        self._keep = keep

    @property
    def key_positions(self) -> Value:
        return self._count_to(lambda: self.ids.op("Shape").op("Gather", np.int64(1)).op("Cast", to=INT32))

    @property
    def positions(self) -> Value:
        return self._once("positions", lambda: self.key_positions.op("Unsqueeze", ints(0)))

    def head_multiple(self, heads: Heads) -> int:
        return 1

    def attend(self, qkv: list[Value], heads: Heads) -> Value:
        query, key, value = qkv if len(qkv) == 3 else heads.split(*qkv)
        if heads.rotary:
            query, key = self._rotated(query, heads.count, heads.rotary), self._rotated(key, heads.shared, heads.rotary)
        mask = self._bias(heads.bias)
        if (window := heads.window) is not None:
            mask = self._once(window, lambda: self._distances().op("Abs").op("Less", np.int32(window)))
        return self._attention(query, key, value, mask, heads, causal=self._source is not None)

    def attend_to_source(self, query: Value, key_value: Function, heads: Heads) -> Value:
        assert self._source
        key, value = key_value(self._source).split(*[heads.count * heads.size] * 2)
        return self._attention(query, key, value, None, heads, causal=False)

    def keep(self, x: Value) -> Value:
        return self._keep(x)

    def _attention(
        self, query: Value, key: Value, value: Value, mask: Value | None, heads: Heads, causal: bool
    ) -> Value:
        counts = {"q_num_heads": heads.count, "kv_num_heads": heads.shared}
        return query.op("Attention", key, value, mask, **counts, scale=heads.scale, is_causal=int(causal))

    def _rotated(self, x: Value, count: int, rotary: Rotary) -> Value:
        def table(wave: str) -> Value:
            steps = self.key_positions.op("Cast", to=FLOAT32).reshape(-1, 1)
            return (steps * np.array(rotary.frequencies, np.float32)).op(wave) * np.array(rotary.scales, np.float32)

        tables = [self._once((rotary, wave), lambda wave=wave: table(wave)) for wave in ("Cos", "Sin")]  # type: ignore[misc]
        rows = self._once("rows", lambda: self.positions.op("Cast", to=INT64).op("Expand", self.ids.op("Shape")))
        return x.op("RotaryEmbedding", *tables, rows, num_heads=count)


class CachedTokens(Tokens):
    """A chunk of each row, seeing the tokens before it in a cache that is updated in place."""

    def __init__(self, graph: Graph, source: Value | None = None) -> None:
        """`source` lies in the encoder's graph."""
        super().__init__(graph.input("decoder_ids", np.int32), source)
        self._rotaries: list[Rotary] = []
        self._heads: list[Heads] = []

    @property
    def geometry(self) -> dict[str, Any]:
        """What the runtime must know to make the cache."""
        ((heads, size),) = {(heads.shared, heads.size) for heads in self._heads}
        rotary = [{"frequencies": r.frequencies, "scales": r.scales, "long": r.long} for r in self._rotaries]
        short = max((rotary.short_tokens for rotary in self._rotaries), default=0)
        return {
            "tensors": 2 * len(self._heads),
            "heads": heads,
            "head_size": size,
            "rotary": rotary,
            "short_tokens": short,
        }

    @property
    def positions(self) -> Value:
        return self.graph.input("positions", np.int32)

    @property
    def key_positions(self) -> Value:
        return self._count_to(lambda: self.graph.input("total_length", np.int32))

    def head_multiple(self, heads: Heads) -> int:
        return 16 if heads.rotary else 8

    def claim(self, heads: Heads) -> tuple[int, int]:
        """Add a layer to the cache. Returns the numbers of its two tensors."""
        self._heads.append(heads)
        return 2 * len(self._heads) - 2, 2 * len(self._heads) - 1

    def attend(self, qkv: list[Value], heads: Heads) -> Value:
        graph, rotary, pair = self.graph, heads.rotary, self.claim(heads)
        if rotary and rotary not in self._rotaries:
            self._rotaries.append(rotary)
        tables = [graph.input(f"{part}.{self._rotaries.index(rotary)}") if rotary else None for part in ("cos", "sin")]
        table_rows = self._once("rows", lambda: self.positions.op("Cast", to=INT64)) if rotary and rotary.long else None
        output, *present = graph.ops(
            "com.microsoft.GroupQueryAttention",
            3,
            *[*qkv, None, None][:3],
            *(graph.input(f"past.{index}") for index in pair),
            *(graph.input(name, np.int32) for name in ("last_positions", "total_length")),
            *(*tables, table_rows, self._bias(heads.bias)),
            num_heads=heads.count,
            kv_num_heads=heads.shared,
            scale=heads.scale,
            do_rotary=int(rotary is not None),
            local_window_size=heads.window or -1,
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
        shape = self._once(("by request", width), lambda: lengths.op("Shape").op("Concat", ints(-1, width), axis=0))
        output = query.op("Reshape", shape).op(
            "com.microsoft.MultiHeadAttention",
            *(*cross, None, lengths),
            num_heads=heads.count,
            scale=heads.scale,
            mask_filter_value=-1e30,
        )
        return output.op("Reshape", self._once(("by row", width), lambda: query.op("Shape")))

    def keep(self, x: Value) -> Value:
        return x.op("Slice", self.graph.input("first_kept", np.int64), ints(2**31), ints(1))
