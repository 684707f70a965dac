"""Llama: rotary positions, grouped key-value heads, RMS norms and a gated MLP."""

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
from edgewright.exporter.positions import Rotary
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weights


def llama(config: Config, weights: Weights) -> Architecture:
    width, inner, count = (config.size(key) for key in ("hidden_size", "intermediate_size", "num_attention_heads"))
    heads = Heads.of(count, config.size("head_dim", width // count), config.size("num_key_value_heads", count))
    rotary = Rotary.read(config, heads.size)
    activation = config.choice("hidden_act", "silu", ACTIVATIONS)

    def norm(w: Weights) -> Norm:
        return Norm.rms(w, width, config.get("rms_norm_eps", 1e-6))

    def attention(w: Weights) -> Attention:
        bias = config.get("attention_bias", False)
        counts = {"q_proj": heads.count, "k_proj": heads.shared, "v_proj": heads.shared}
        qkv = Linear.fused(*(Linear.read(w / name, width, n * heads.size, bias) for name, n in counts.items()))
        return Attention(qkv, Linear.read(w / "o_proj", count * heads.size, width, bias), heads, rotary)

    def mlp(w: Weights) -> MLP:
        bias = config.get("mlp_bias", False)
        up = Linear.fused(*(Linear.read(w / name, width, inner, bias) for name in ("gate_proj", "up_proj")))
        return MLP(up, activation, Linear.read(w / "down_proj", inner, width, bias))

    def layer(w: Weights) -> list[Branch]:
        return [
            (norm(w / "input_layernorm"), attention(w / "self_attn")),
            (norm(w / "post_attention_layernorm"), mlp(w / "mlp")),
        ]

    body = weights.base("model")
    table = body.get("embed_tokens.weight", config.size("vocab_size"), width)
    layers = [layer(w) for w in body.layers("layers", config.size("num_hidden_layers"))]
    return Architecture(
        decoder=Stack(Embedding(table), layers, config.size("max_position_embeddings", 2048), norm(body / "norm")),
        heads={"text-generation": lambda: output_matrix(config, weights, table, tied=False)},
    )
