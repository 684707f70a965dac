"""GPT-2: learned positions, layer norms, and matrices stored as (inputs, outputs)."""

from edgewright.exporter.attention import Attention
from edgewright.exporter.config import Config
from edgewright.exporter.layers import (
    ACTIVATIONS,
    MLP,
    Architecture,
    Branch,
    Embedding,
    Linear,
    Norm,
    Stack,
    output_matrix,
)
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weights


def gpt2(config: Config, weights: Weights) -> Architecture:
    config.require(add_cross_attention=False)
    width, count, context = config.size("n_embd", 768), config.size("n_head", 12), config.size("n_positions", 1024)
    inner = config.size("n_inner", 4 * width)
    activation = config.choice("activation_function", "gelu_new", ACTIVATIONS)

    def norm(w: Weights) -> Norm:
        return Norm.layer(w, width, config.get("layer_norm_epsilon", 1e-5))

    def linear(w: Weights, inputs: int, outputs: int) -> Linear:
        return Linear(w.get("weight", inputs, outputs).transposed(), w.get("bias", outputs))

    def layer(index: int, w: Weights) -> list[Branch]:
        scale = (width // count) ** -0.5 if config.get("scale_attn_weights", True) else 1.0
        if config.get("scale_attn_by_inverse_layer_idx", False):
            scale /= index + 1
        heads = Heads.of(count, width // count, scale=scale)
        attention = Attention(
            linear(w / "attn.c_attn", width, 3 * width), linear(w / "attn.c_proj", width, width), heads
        )
        mlp = MLP(linear(w / "mlp.c_fc", width, inner), activation, linear(w / "mlp.c_proj", inner, width))
        return [(norm(w / "ln_1"), attention), (norm(w / "ln_2"), mlp)]

    body = weights.base("transformer")
    table = body.get("wte.weight", config.size("vocab_size", 50257), width)
    layers = [layer(index, w) for index, w in enumerate(body.layers("h", config.size("n_layer", 12)))]
    return Architecture(
        decoder=Stack(Embedding(table, body.get("wpe.weight", context, width)), layers, context, norm(body / "ln_f")),
        heads={"text-generation": lambda: output_matrix(config, weights, table, tied=True)},
    )
