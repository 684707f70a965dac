"""Gemma 3 (text): Qwen3's attention, mostly in windows, with norms after each branch too and scaled embeddings."""

from dataclasses import replace

from edgewright.exporter.config import Config
from edgewright.exporter.layers import Branch, Embedding, Norm
from edgewright.exporter.models.qwen import Qwen3
from edgewright.exporter.positions import Rotary
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weights


class Gemma3(Qwen3):
    defaults = {
        "head_dim": 256,
        "hidden_activation": "gelu_pytorch_tanh",
        "max_position_embeddings": 131072,
        "num_key_value_heads": 4,
        "rms_norm_eps": 1e-6,
        "sliding_window": 4096,
    }
    handled = {"attn_logit_softcapping": None, "final_logit_softcapping": None, "use_bidirectional_attention": False}
    activation_key = "hidden_activation"

    def embedding(self) -> Embedding:
        return Embedding(self.table(), scale=self.width**0.5)

    def layer(self, w: Weights, heads: Heads) -> list[Branch]:
        attention = self.attention(
            w / "self_attn", replace(heads, scale=self.config.get("query_pre_attn_scalar", 256.0) ** -0.5)
        )
        return [
            Branch(self.norm(w / "input_layernorm"), attention, self.norm(w / "post_attention_layernorm")),
            Branch(
                self.norm(w / "pre_feedforward_layernorm"),
                self.mlp(w / "mlp"),
                self.norm(w / "post_feedforward_layernorm"),
            ),
        ]

    def norm(self, w: Weights, width: int | None = None) -> Norm:
        stored = super().norm(w, width)
        return replace(stored, weight=stored.weight.map(lambda weight: weight + 1))

    def window(self, index: int) -> int | None:
        slides = self.config.slides(index, (index + 1) % self.config.size("sliding_window_pattern", 6) > 0)
        return self.config.size("sliding_window") if slides else None

    def rotary(self, size: int, index: int) -> Rotary:
        if self.window(index):
            local = Config({"rope_parameters": self.config.values.get("rope_parameters")})
            return Rotary.read(local, size, self.config.get("rope_local_base_freq", 1e4), "sliding_attention")
        return Rotary.read(self.config, size, 1e6, "full_attention")
