"""Qwen2: Llama with biases on queries, keys and values. Qwen3: with norms on queries and keys instead."""

from dataclasses import replace

from edgewright.exporter.attention import Attention
from edgewright.exporter.models.llama import Llama
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weights


class Qwen2(Llama):
    defaults = {**Llama.defaults, "max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096}

    def window(self, index: int) -> int | None:
        slides = self.config.slides(index, index >= self.config.get("max_window_layers", 28))
        return (
            self.config.values.get("sliding_window")
            if slides and self.config.get("use_sliding_window", False)
            else None
        )

    def biases(self) -> tuple[bool, bool, bool]:
        return True, False, False


class Qwen3(Qwen2):
    defaults = {**Qwen2.defaults, "head_dim": 128}
    biases = Llama.biases

    def attention(self, w: Weights, heads: Heads) -> Attention:
        norms = self.norm(w / "q_norm", heads.size), self.norm(w / "k_norm", heads.size)
        return replace(super().attention(w, heads), norms=norms)
