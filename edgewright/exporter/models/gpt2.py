"""GPT-2: learned positions, layer norms, and matrices stored as (inputs, outputs)."""

from collections.abc import Callable

from edgewright.exporter.attention import Attention
from edgewright.exporter.layers import ACTIVATIONS, MLP, Branch, Embedding, Function, Linear, Norm, Stack
from edgewright.exporter.models.family import Family
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weight, Weights


class Gpt2(Family):
    defaults = {"n_embd": 768, "n_head": 12, "n_layer": 12, "n_positions": 1024, "vocab_size": 50257}
    handled = {"add_cross_attention": False}
    prefix, width_key = "transformer", "n_embd"

    def decoder(self) -> Stack:
        context = self.config.size("n_positions")
        layers = [self.layer(w, index) for index, w in enumerate(self.body.layers("h", self.config.size("n_layer")))]
        embedding = Embedding(self.table(), self.body.get("wpe.weight", context, self.width))
        return Stack(embedding, layers, context, self.norm(self.body / "ln_f"))

    def heads(self) -> dict[str, Callable[[], Function]]:
        return {"text-generation": self.output_matrix}

    def table(self) -> Weight:
        return self.body.get("wte.weight", self.config.size("vocab_size"), self.width)

    def layer(self, w: Weights, index: int) -> list[Branch]:
        config, width = self.config, self.width
        count, inner = config.size("n_head"), config.size("n_inner", 4 * width)
        scale = (width // count) ** -0.5 if config.get("scale_attn_weights", True) else 1.0
        if config.get("scale_attn_by_inverse_layer_idx", False):
            scale /= index + 1
        qkv, out = _linear(w / "attn.c_attn", width, 3 * width), _linear(w / "attn.c_proj", width, width)
        activation = config.choice("activation_function", "gelu_new", ACTIVATIONS)
        mlp = MLP(_linear(w / "mlp.c_fc", width, inner), activation, _linear(w / "mlp.c_proj", inner, width))
        return [
            Branch(self.norm(w / "ln_1"), Attention(qkv, out, Heads.of(count, width // count, scale=scale))),
            Branch(self.norm(w / "ln_2"), mlp),
        ]

    def norm(self, w: Weights) -> Norm:
        return Norm.layer(w, self.width, self.config.get("layer_norm_epsilon", 1e-5))


def _linear(w: Weights, inputs: int, outputs: int) -> Linear:
    return Linear(w.get("weight", inputs, outputs).transposed(), w.get("bias", outputs))
