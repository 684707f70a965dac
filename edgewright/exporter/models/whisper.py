"""Whisper: mBART's layers, with an encoder that reads a spectrogram."""

from collections.abc import Callable

import numpy as np

from edgewright.exporter.convolutions import TimeConvolution
from edgewright.exporter.graph import Value, ints
from edgewright.exporter.layers import ACTIVATIONS, Embedding, Function, Linear, Stack, chain
from edgewright.exporter.models.bart import MBart
from edgewright.exporter.sequences import Tokens
from edgewright.exporter.weights import Weight, Weights


class Whisper(MBart):
    defaults = {
        **{"d_model": 384, "num_mel_bins": 80, "max_source_positions": 1500, "max_target_positions": 448},
        **{
            f"{side}_{key}": size
            for side in ("encoder", "decoder")
            for key, size in (("layers", 4), ("ffn_dim", 1536), ("attention_heads", 6))
        },
    }

    def encoder(self) -> Stack:
        w, gelu, count = self.body / "encoder", ACTIVATIONS["gelu"], self.config.size("max_source_positions")
        first = TimeConvolution.read(w / "conv1", self.config.size("num_mel_bins"), self.width)
        stem = chain(first, gelu, TimeConvolution.read(w / "conv2", self.width, self.width, stride=2), gelu)
        positions = w.get("embed_positions.weight", count, self.width)

        def embedding(tokens: Tokens) -> Value:
            x = stem(tokens.ids)
            return x + x.graph.op("Slice", positions, ints(0), x.op("Shape", start=1, end=2))

        return Stack(embedding, self.layers("encoder"), count, self.norm(w / "layer_norm"))

    def decoder(self) -> Stack:
        w, count = self.body / "decoder", self.config.size("max_target_positions")
        embedding = Embedding(self.table(), w.get("embed_positions.weight", count, self.width))
        return Stack(embedding, self.layers("decoder"), count, self.norm(w / "layer_norm"))

    def heads(self) -> dict[str, Callable[[], Function]]:
        return {"automatic-speech-recognition": lambda: self.output_matrix("proj_out.weight")}

    def projections(self, w: Weights) -> list[Linear]:
        """The keys have no bias."""
        query, value, out = (Linear.read(w / f"{name}_proj", self.width, self.width) for name in ("q", "v", "out"))
        zeros = Weight(f"{w.prefix}k_proj.bias", (self.width,), lambda span: np.zeros(self.width, np.float32)[span])
        return [query, Linear(w.get("k_proj.weight", self.width, self.width), zeros), value, out]
