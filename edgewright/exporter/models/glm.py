"""GLM: Llama with half of each head rotated, in neighbouring pairs. GLM-4 adds a norm after each branch."""

from dataclasses import replace

from edgewright.exporter.layers import Branch
from edgewright.exporter.models.llama import Llama
from edgewright.exporter.positions import Rotary
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weights


class Glm(Llama):
    defaults = {
        **Llama.defaults,
        "head_dim": 128,
        "max_position_embeddings": 131072,
        "num_key_value_heads": 2,
        "partial_rotary_factor": 0.5,
        "rms_norm_eps": 1.5625e-7,
    }

    def rotary(self, size: int, index: int) -> Rotary:
        return replace(Rotary.read(self.config, size), interleaved=True)

    def biases(self) -> tuple[bool, bool, bool]:
        return self.config.get("attention_bias", True), False, False


class Glm4(Glm):
    def layer(self, w: Weights, heads: Heads) -> list[Branch]:
        later = (self.norm(w / "post_self_attn_layernorm"), self.norm(w / "post_mlp_layernorm"))
        return [replace(branch, after=norm) for branch, norm in zip(super().layer(w, heads), later, strict=True)]
