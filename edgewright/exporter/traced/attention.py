"""Finds plain attention in a trace, so that it can run on the operator that native families use."""

from typing import Any, NamedTuple

import numpy as np

from edgewright.exporter.graph import Op, Value, ints
from edgewright.exporter.sequences import Heads
from edgewright.exporter.traced.reader import Reader

_HIDDEN = -1e4  # a mask at or under this leaves a key no weight


class Site(NamedTuple):
    qkv: list[Value]  # each (rows, tokens, heads * size), of the new tokens only
    heads: Heads


def attention_sites(reader: Reader) -> dict[Value, Site]:
    """By their outputs (rows, heads, tokens, size), the places that compute softmax(q k * scale + plain mask) v."""
    steps = [step for step in reader.graph.steps if isinstance(step, Op) and step.kind == "MatMul"]
    found = {step.outputs[0]: _site(reader, *step.inputs) for step in steps}
    return {output: site for output, site in found.items() if site}


def _site(reader: Reader, weights: Any, value: Any) -> Site | None:
    softmax = reader.made_by(weights, "Softmax")
    if not softmax or softmax.attributes.get("axis", -1) not in (-1, 3) or reader.sample(weights).ndim != 4:
        return None
    caches, masked = "past.0" in reader.graph.inputs, reader.made_by(softmax.inputs[0], "Add")
    if not masked or not _is_plain(reader.sample(masked.inputs[1]), caches):
        return None
    scores, scale = masked.inputs[0], 1.0
    while (step := reader.made_by(scores, "Mul", "Div")) and isinstance(factor := step.inputs[1], np.ndarray):
        if factor.size != 1:
            return None
        scores, scale = step.inputs[0], scale * factor.item() ** (1 if step.kind == "Mul" else -1)
    if not (product := reader.made_by(scores, "MatMul")):
        return None
    parts = [product.inputs[0], reader.op("Transpose", product.inputs[1], perm=[0, 1, 3, 2]), value]
    if caches:
        parts[1:] = [_new_tokens(reader, part) for part in parts[1:]]
    if not all(isinstance(part, Value) for part in parts):
        return None
    (rows, count, tokens, size), keys, values = (reader.sample(part).shape for part in parts)
    if not keys == values == (rows, keys[1], tokens, size):
        return None
    by_token = [reader.op("Reshape", reader.op("Transpose", part, perm=[0, 2, 1, 3]), ints(0, 0, -1)) for part in parts]
    return Site(by_token, Heads.of(count, size, keys[1], scale))


def _is_plain(mask: np.ndarray, causal: bool) -> bool:
    """Whether a mask hides only later tokens or, for an encoder, could hide only padding."""
    if mask.ndim != 4:
        return False
    queries, keys = mask.shape[2:]
    if not causal:
        return queries == 1 and not mask.any()
    return queries > 1 and bool(np.where(np.tri(queries, keys, keys - queries), mask == 0, mask <= _HIDDEN).all())


def _new_tokens(reader: Reader, whole: Any) -> Value | None:
    """What was joined to the cache to give `whole`, whose heads may since have been repeated."""
    source = whole
    while step := reader.made_by(source, "Reshape", "Expand", "Unsqueeze"):
        source = step.inputs[0]
    if not any(source is present for present in reader.outputs[1:]):
        return None
    stored, read = reader.sample(source), reader.sample(whole)
    repeated = np.repeat(stored, read.shape[1] // stored.shape[1], axis=1)
    return reader.made_by(source, "Concat").inputs[1] if np.array_equal(repeated, read) else None
