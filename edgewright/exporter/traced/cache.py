"""Our KV cache as transformers' attention expects one: with no spare room, and with short rows padded on the left."""

import numpy as np

from edgewright.exporter.graph import INT64, Value, ints
from edgewright.exporter.sequences import CachedTokens, Heads


class PaddedCache:
    def __init__(self, tokens: CachedTokens, layers: int, heads: Heads) -> None:
        self._graph = graph = tokens.graph
        self._numbers = [number for _ in range(layers) for number in tokens.claim(heads)]
        count = tokens.ids.op("Shape").op("Gather", np.int64(1))
        total = graph.input("total_length", np.int32).op("Cast", to=INT64)
        ends = graph.input("last_positions", np.int32).op("Cast", to=INT64) + np.int64(1)
        self._starts = ends - count
        # For each row, where in our cache each of the padded keys lies.
        places = graph.op("Range", np.int64(0), total, np.int64(1)) + (ends - total).reshape(-1, 1)
        self.mask = places.op("GreaterOrEqual", np.int64(0)).op("Cast", to=INT64)
        cached = places.op("Max", np.int64(0)).op("Slice", ints(0), (total - count).reshape(1), ints(1))
        self._places = cached.op("Unsqueeze", ints(1, 3)).op("Expand", ints(1, heads.shared, 1, 1))

    def read(self, index: int) -> Value:
        return self._tensor(index).op("GatherND", self._places, batch_dims=2)

    def write(self, index: int, new: Value) -> None:
        """In place, at the end of each row. A pass that is given an empty cache keeps nothing."""
        tensor = self._tensor(index)
        fitting = new.op("Slice", ints(0), tensor.op("Shape", start=2, end=3), ints(2))
        self._graph.output(f"present.{self._numbers[index]}", tensor.op("TensorScatter", fitting, self._starts))

    def _tensor(self, index: int) -> Value:
        return self._graph.input(f"past.{self._numbers[index]}")
