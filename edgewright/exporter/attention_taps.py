"""Runs a family's own stacks in floats, keeping what each attention layer computes. No bundle holds any of this."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.exporter.attention_maps import AttentionMap
from edgewright.exporter.graph import Graph, Product, Value
from edgewright.exporter.layers import Function
from edgewright.exporter.models.family import Family
from edgewright.exporter.sequences import Heads, WholeTokens
from edgewright.exporter.sweep import Feeds, Sweep
from edgewright.progress import Progress
from edgewright.runtime.session import not_finite
from edgewright.scores import ACTIVATIONS

MOST_BYTES = 1_000_000_000
_SCORES_WITH_MASK = 2  # what the Attention operator's fourth output is to be
_MASKED = -1e30  # a hidden key's score is below this

Labels = dict[str, tuple[list[str], list[str]]]  # for each kind of attention, the names of its queries and its keys


class Tap(NamedTuple):
    heads: Heads
    query: Value
    key: Value
    scores: Value
    bias: Value | None


class TappedTokens(WholeTokens):
    """One text, whose attention layers note their values in `taps` under their kind."""

    def __init__(self, ids: Value, length: int, kind: str, taps: dict[str, list[Tap]], source: Value | None) -> None:
        super().__init__(ids, source=source)
        self._length, self._kind, self._taps = length, kind, taps

    def attend(self, qkv: list[Value], heads: Heads) -> Value:
        if (rotary := heads.rotary) and rotary.long and self._length > rotary.short_tokens:
            heads = replace(heads, rotary=replace(rotary, frequencies=rotary.long))
        return super().attend(qkv, heads)

    def attend_to_source(self, query: Value, key_value: Function, heads: Heads) -> Value:
        own, self._kind = self._kind, "cross"
        output = super().attend_to_source(query, key_value, replace(heads, bias=None))
        self._kind = own
        return output

    def _attention(
        self, query: Value, key: Value, value: Value, mask: Value | None, heads: Heads, causal: bool
    ) -> Value:
        output, _, _, scores = self.graph.ops(
            "Attention",
            4,
            *(query, key, value, mask),
            q_num_heads=heads.count,
            kv_num_heads=heads.shared,
            scale=heads.scale,
            is_causal=int(self._kind == "decoder"),
            qk_matmul_output_mode=_SCORES_WITH_MASK,
        )
        self._taps[self._kind].append(Tap(heads, query, key, scores, self._bias(heads.bias)))
        return output


def tapped(
    family: Family, feeds: Feeds, labels: Labels, layers: Collection[int] | None, progress: Progress
) -> dict[str, AttentionMap]:
    """Each kind of attention, in the chosen `layers`, on the `input_ids` and `decoder_ids` in `feeds`."""
    graph, source = Graph("attention"), None
    taps: dict[str, list[Tap]] = defaultdict(list)
    for kind, name, stack in (("encoder", "input_ids", family.encoder()), ("decoder", "decoder_ids", family.decoder())):
        if stack:
            source = stack(TappedTokens(graph.input(name, np.int32), feeds[name].size, kind, taps, source))

    depth = max(map(len, taps.values()))
    if layers is not None and not (isinstance(layers, Collection) and layers and set(layers) <= set(range(depth))):
        raise EdgewrightError(f"this model has layers 0 to {depth - 1}, not {layers!r}; give a list of some")
    chosen = {
        kind: kept
        for kind, found in taps.items()
        if (kept := {layer: tap for layer, tap in enumerate(found) if layers is None or layer in layers})
    }
    shapes: dict[Value, tuple[int, ...]] = {}
    for kind, kept in chosen.items():
        queries, keys = map(len, labels[kind])
        for heads, query, key, scores, bias in kept.values():
            shapes |= {query: (queries, heads.count, heads.size), key: (keys, heads.shared, heads.size)}
            shapes |= dict.fromkeys(filter(None, (scores, bias)), (heads.count, queries, keys))
    arrays = _computed(graph, feeds, shapes, progress)
    return {kind: _map(*labels[kind], kept, arrays) for kind, kept in chosen.items()}


def _computed(
    graph: Graph, feeds: Feeds, shapes: dict[Value, tuple[int, ...]], progress: Progress
) -> dict[Value, np.ndarray]:
    """The values in `shapes`. A sweep has one result, so they leave it end to end."""
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    if 4 * ends[-1] > MOST_BYTES:
        raise EdgewrightError(f"these maps would take {4 * ends[-1] / 1e9:.1f} GB; shorten the text, or choose layers")
    graph.op("Concat", *(value.reshape(-1) for value in shapes), axis=0)
    sweep, products = Sweep(graph.steps, [feeds]), sum(isinstance(step, Product) for step in graph.steps)
    for done, _ in enumerate(sweep):
        progress("Running the float model", done, products)
    parts = np.split(next(sweep.results())[0], ends[:-1])
    return {value: part.reshape(shape) for (value, shape), part in zip(shapes.items(), parts, strict=True)}


def _map(queries: list[str], keys: list[str], taps: dict[int, Tap], arrays: dict[Value, np.ndarray]) -> AttentionMap:
    def stacked(values: Sequence[Value]) -> np.ndarray:
        return np.stack([arrays[value] for value in values])

    heads, query, key, scores, biases = zip(*taps.values(), strict=True)
    (bias,) = set(biases)  # the layers of a stack share theirs
    weights = ACTIVATIONS["softmax"](masked := stacked(scores))
    if not np.isfinite(weights).all():
        raise not_finite()
    return AttentionMap(
        queries,
        keys,
        list(taps),
        weights,
        stacked(query).swapaxes(1, 2),
        stacked(key).swapaxes(1, 2),
        np.array([head.scale for head in heads], np.float32),
        bias and arrays[bias].copy(),
        masked[:, 0] > _MASKED,
    )
