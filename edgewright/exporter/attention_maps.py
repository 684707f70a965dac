"""What attention saw: the arrays, and the page that shows them."""

import base64
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edgewright import pages
from edgewright.errors import EdgewrightError

PAGE_BYTES = 100_000_000
_HIDDEN = 65535  # in place of a weight, which the page gets as a fraction of one less than this


@dataclass(frozen=True, eq=False)
class AttentionMap:
    """One kind of attention: weights = softmax(scale * query @ key.T + bias) over the keys that are visible."""

    queries: list[str]  # the tokens that look
    keys: list[str]  # the tokens that are looked at
    layers: list[int]  # which layers the arrays hold
    weights: np.ndarray = field(repr=False)  # (layers, heads, queries, keys)
    query: np.ndarray = field(repr=False)  # (layers, heads, queries, head size), after any norm and rotation
    key: np.ndarray = field(repr=False)  # (layers, key-value heads, keys, head size); neighbouring heads share one
    scale: np.ndarray = field(repr=False)  # (layers,)
    bias: np.ndarray | None = field(repr=False)  # (heads, queries, keys), for relative positions
    visible: np.ndarray = field(repr=False)  # (layers, queries, keys): false under a causal mask or outside a window


@dataclass(frozen=True, eq=False)
class Attentions:
    """A model's attention on one input. A kind that the model lacks is None."""

    model: str
    text: str
    answer: str | None  # what an encoder-decoder's decoder wrote, or was given
    encoder_ids: list[int] = field(repr=False)
    decoder_ids: list[int] = field(repr=False)
    encoder: AttentionMap | None = None
    decoder: AttentionMap | None = None
    cross: AttentionMap | None = None  # its `queries` name the token that each position goes on to write

    def html(self) -> str:
        """The viewer, as one page that needs no network."""
        maps = {kind: found for kind in ("encoder", "decoder", "cross") if (found := getattr(self, kind))}
        size = sum(found.weights.size + found.query.size + found.key.size for found in maps.values()) * 2 * 4 // 3
        if size > PAGE_BYTES:
            raise EdgewrightError(
                f"the page would take {size / 1e6:.0f} MB and the limit is {PAGE_BYTES / 1e6:.0f}; "
                "shorten the text, or choose some layers"
            )
        data = {"model": self.model, "text": self.text, "answer": self.answer, "hidden": _HIDDEN}
        data_of_maps = {kind: _for_page(found) for kind, found in maps.items()}
        return pages.page("attention", f"Attention in {self.model}", {**data, "maps": data_of_maps})

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the viewer."""
        return pages.save(path, self.html())

    def _repr_html_(self) -> str:
        return pages.framed(self.html())


def _for_page(found: AttentionMap) -> dict[str, Any]:
    weights = np.where(found.visible[:, None], np.rint(found.weights * (_HIDDEN - 1)), _HIDDEN)
    return {
        "queries": found.queries,
        "keys": found.keys,
        "layers": found.layers,
        "heads": found.query.shape[1],
        "keyHeads": found.key.shape[1],
        "size": found.query.shape[3],
        "scale": found.scale.tolist(),
        "weights": base64.b64encode(weights.astype("<u2").tobytes()).decode(),
        "query": _packed(found.query),
        "key": _packed(found.key),
        "bias": None if found.bias is None else _packed(found.bias),
    }


def _packed(array: np.ndarray) -> dict[str, Any]:
    """16 bits a number, with a step for each head."""
    steps = np.maximum(np.abs(array).max(axis=(-2, -1), keepdims=True), 1e-20) / 32767
    return {
        "codes": base64.b64encode(np.rint(array / steps).astype("<i2").tobytes()).decode(),
        "steps": steps.ravel().tolist(),
    }
