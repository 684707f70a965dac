"""T5 and flan-T5: relative position biases, RMS norms and unscaled attention."""

from dataclasses import replace

from edgewright.exporter.attention import Attention, CrossAttention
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
from edgewright.exporter.positions import RelativeBias
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weights

# Relative positions set no limit of their own. These bound the memory of attention, which grows with the square.
MAX_TOKENS = {"encoder": 2048, "decoder": 4096}


def t5(config: Config, weights: Weights) -> Architecture:
    width, inner = config.size("d_model", 512), config.size("d_ff", 2048)
    heads = Heads.of(config.size("num_heads", 8), config.size("d_kv", 64), scale=1.0)
    projection = config.get("feed_forward_proj", "relu")
    implied = "gelu_new" if projection == "gated-gelu" else projection.removeprefix("gated-")
    activation = config.choice("dense_act_fn", implied, ACTIVATIONS)
    table = weights.get("shared.weight", config.size("vocab_size", 32128), width)

    def norm(w: Weights) -> Norm:
        return Norm.rms(w, width, config.get("layer_norm_epsilon", 1e-6))

    def projections(w: Weights) -> list[Linear]:
        size = heads.count * heads.size
        return [
            *(Linear.read(w / name, width, size, False) for name in "qkv"),
            Linear.read(w / "o", size, width, False),
        ]

    def mlp(w: Weights) -> MLP:
        names = ("wi_0", "wi_1") if projection.startswith("gated-") else ("wi",)
        up = Linear.fused(*(Linear.read(w / name, width, inner, False) for name in names))
        return MLP(up, activation, Linear.read(w / "wo", inner, width, False))

    def layer(w: Weights, bias: RelativeBias, decodes: bool) -> list[Branch]:
        *qkv, out = projections(w / "0.SelfAttention")
        branches: list[Branch] = [(norm(w / "0.layer_norm"), Attention(Linear.fused(*qkv), out, heads, bias=bias))]
        if decodes:
            query, *key_value, out = projections(w / "1.EncDecAttention")
            branches.append((norm(w / "1.layer_norm"), CrossAttention(query, Linear.fused(*key_value), out, heads)))
        last = w / len(branches)
        return [*branches, (norm(last / "layer_norm"), mlp(last / "DenseReluDense"))]

    def stack(name: str, depth: int) -> Stack:
        w, buckets = weights / name, config.size("relative_attention_num_buckets", 32)
        scores = w.get("block.0.layer.0.SelfAttention.relative_attention_bias.weight", buckets, heads.count)
        bias = RelativeBias(scores, config.size("relative_attention_max_distance", 128), two_sided=name == "encoder")
        layers = [layer(block / "layer", bias, name == "decoder") for block in w.layers("block", depth)]
        final = norm(w / "final_layer_norm")
        # transformers 5 may call a model tied that stores its own output matrix, so the scaling has its own key.
        if name == "decoder" and config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True)):
            final = replace(final, weight=final.weight.map(lambda weight: weight * width**-0.5))
        return Stack(Embedding(table), layers, MAX_TOKENS[name], final)

    depth = config.size("num_layers", 6)
    return Architecture(
        stack("encoder", depth),
        stack("decoder", config.size("num_decoder_layers", depth)),
        {"text2text-generation": lambda: output_matrix(config, weights, table, tied=True)},
    )
