"""Phi-3: Mistral with fused projections, and rotary frequencies that change once a sequence grows long."""

from edgewright.exporter.layers import Linear
from edgewright.exporter.models.llama import Llama, Mistral
from edgewright.exporter.positions import Rotary
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weights


class Phi3(Mistral):
    defaults = {
        **Llama.defaults,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
    }

    def qkv(self, w: Weights, heads: Heads) -> Linear:
        return Linear.read(w / "qkv_proj", self.width, (heads.count + 2 * heads.shared) * heads.size, bias=False)

    def rotary(self, size: int, index: int) -> Rotary:
        return Rotary.read(self.config, size, aliases={"su": "longrope", "yarn": "longrope"})
