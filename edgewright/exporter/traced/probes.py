"""Inputs to trace a model on, and others on which the replayed trace must then give what torch gives.

A trace holds one path through the model's code, so only this comparison shows that it serves other shapes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.exporter.graph import Graph
from edgewright.exporter.sequences import CachedTokens, WholeTokens
from edgewright.exporter.sweep import Feeds, Sweep, as_rows
from edgewright.exporter.traced.reader import cannot_trace
from edgewright.exporter.traced.stack import TracedStack
from edgewright.exporter.traced.torch_model import TorchModel
from edgewright.runtime.generation.cache import step_feeds

LONGEST = 4200  # tokens; past the usual sliding window
TOLERANCE = 5e-4  # of the largest output


class Probe(NamedTuple):
    feeds: Feeds  # ours
    expected: np.ndarray
    description: str


class Probes:
    def __init__(self, model: TorchModel, max_tokens: int, types: int) -> None:
        """Asks torch at once, and the longest first: tracing changes a model, and so can a short text."""
        self._model, self._types, self._random = model, types, np.random.default_rng(0)
        longest = min(max_tokens, LONGEST)
        self._cache: list[np.ndarray] = []
        if model.caches:
            self._cache = model.run(self._inputs(1, 11))[1:]
            shapes = [([longest - 4], 4), ([0], 1), ([0], 19), ([9], 5), ([longest // 4, 0, 6], 1)]
            self._probes = [self._step(*shape) for shape in shapes]
        else:
            self._probes = [self._texts(*shape) for shape in ((1, longest), (3, min(19, longest)), (1, 2))]
        self.example = self._inputs(2, 7, 5 * model.caches)

    def compare(self, stack: TracedStack) -> None:
        graph = Graph("probe")
        stack(CachedTokens(graph) if self._model.caches else WholeTokens(graph.input("input_ids", np.int32)))
        sweep = Sweep(graph.steps, [probe.feeds for probe in self._probes])
        try:
            for _ in sweep:
                pass
        except EdgewrightError as error:
            raise cannot_trace(f"it does not run on texts of other lengths ({error})") from error
        for probe, actual in zip(self._probes, sweep.results(), strict=True):
            expected = as_rows([probe.expected])
            limit = TOLERANCE * np.abs(expected).max(initial=0.1)  # a lone score may lie near zero
            if actual.shape != expected.shape or not np.abs(actual - expected).max() <= limit:
                raise cannot_trace(f"it differs from transformers on {probe.description}")

    def _inputs(self, rows: int, tokens: int, past: int = 0) -> Feeds:
        """For transformers. The cache is that of a short text, repeated."""
        shape = rows, tokens
        return {
            "input_ids": self._random.integers(len(self._model.table), size=shape),
            "attention_mask": np.ones((rows, past + tokens), np.int64),
            "token_type_ids": self._random.integers(self._types, size=shape),
            "position_ids": np.tile(past + np.arange(tokens), (rows, 1)),
            **self._past(rows, past),
        }

    def _past(self, rows: int, length: int) -> Feeds:
        return {
            f"past.{index}": tensor.take(np.arange(length), axis=2, mode="wrap").repeat(rows, axis=0)
            for index, tensor in enumerate(self._cache)
        }

    def _texts(self, rows: int, tokens: int) -> Probe:
        inputs = self._inputs(rows, tokens)
        feeds = {name: inputs[name].astype(np.int32) for name in ("input_ids", "token_type_ids")}
        return Probe(feeds, self._model.run(inputs)[0], f"texts of {tokens} tokens")

    def _step(self, past: Sequence[int], tokens: int) -> Probe:
        """Rows with `past` cached tokens each. torch reads each alone."""
        rows = [self._inputs(1, tokens, length) for length in past]
        expected = np.concatenate([self._model.run(row)[0] for row in rows])
        feeds = step_feeds([row["input_ids"][0].tolist() for row in rows], past, tokens, [0] * len(past))
        feeds |= self._past(len(past), max(past) + tokens)
        return Probe(feeds, expected, f"{tokens} tokens after {' and '.join(map(str, past))} cached ones")
