"""T5, flan-T5 and mT5: relative position biases, RMS norms and unscaled attention."""

from collections.abc import Callable
from dataclasses import replace

from edgewright.exporter.attention import Attention, CrossAttention
from edgewright.exporter.layers import ACTIVATIONS, MLP, Branch, Embedding, Function, Linear, Norm, Stack
from edgewright.exporter.models.family import Family
from edgewright.exporter.positions import RelativeBias
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weight, Weights


class T5(Family):
    defaults = {
        "d_model": 512,
        "d_ff": 2048,
        "d_kv": 64,
        "num_heads": 8,
        "num_layers": 6,
        "vocab_size": 32128,
        "decoder_start_token_id": 0,
    }
    width_key = "d_model"

    # Relative positions set no limit of their own. The limits bound attention's memory, which grows with the square.
    def encoder(self) -> Stack:
        return self.stack("encoder", self.config.size("num_layers"), max_tokens=2048)

    def decoder(self) -> Stack:
        depth = self.config.size("num_decoder_layers", self.config.size("num_layers"))
        return self.stack("decoder", depth, max_tokens=4096)

    def heads(self) -> dict[str, Callable[[], Function]]:
        return {"text2text-generation": self.output_matrix}

    def table(self) -> Weight:
        return self.weights.get("shared.weight", self.config.size("vocab_size"), self.width)

    def scales_outputs(self) -> bool:
        """transformers 5 may call a model tied that stores its own output matrix, so the scaling has its own key."""
        return self.config.get("scale_decoder_outputs", self.config.get("tie_word_embeddings", True))

    def stack(self, name: str, depth: int, max_tokens: int) -> Stack:
        config, w = self.config, self.weights / name
        count, buckets = config.size("num_heads"), config.size("relative_attention_num_buckets", 32)
        scores = w.get("block.0.layer.0.SelfAttention.relative_attention_bias.weight", buckets, count)
        bias = RelativeBias(scores, config.size("relative_attention_max_distance", 128), two_sided=name == "encoder")
        heads = Heads.of(count, config.size("d_kv"), scale=1.0, bias=bias)
        layers = [self.layer(block / "layer", heads, name == "decoder") for block in w.layers("block", depth)]
        final = self.norm(w / "final_layer_norm")
        if name == "decoder" and self.scales_outputs():
            final = replace(final, weight=final.weight.map(lambda weight: weight * self.width**-0.5))
        return Stack(Embedding(self.table()), layers, max_tokens, final)

    def layer(self, w: Weights, heads: Heads, decodes: bool) -> list[Branch]:
        *qkv, out = self.projections(w / "0.SelfAttention", heads)
        branches = [Branch(self.norm(w / "0.layer_norm"), Attention(Linear.fused(*qkv), out, heads))]
        if decodes:
            query, *key_value, out = self.projections(w / "1.EncDecAttention", heads)
            branches.append(
                Branch(self.norm(w / "1.layer_norm"), CrossAttention(query, Linear.fused(*key_value), out, heads))
            )
        last = w / len(branches)
        return [*branches, Branch(self.norm(last / "layer_norm"), self.mlp(last / "DenseReluDense"))]

    def projections(self, w: Weights, heads: Heads) -> list[Linear]:
        width, inner = self.width, heads.count * heads.size
        return [
            *(Linear.read(w / name, width, inner, False) for name in "qkv"),
            Linear.read(w / "o", inner, width, False),
        ]

    def mlp(self, w: Weights) -> MLP:
        kind, inner = self.config.get("feed_forward_proj", "relu"), self.config.size("d_ff")
        activation = self.config.choice(
            "dense_act_fn", "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-"), ACTIVATIONS
        )
        names = ("wi_0", "wi_1") if kind.startswith("gated-") else ("wi",)
        up = Linear.fused(*(Linear.read(w / name, self.width, inner, False) for name in names))
        return MLP(up, activation, Linear.read(w / "wo", inner, self.width, False))

    def norm(self, w: Weights) -> Norm:
        return Norm.rms(w, self.width, self.config.get("layer_norm_epsilon", 1e-6))


class MT5(T5):
    defaults = {
        **T5.defaults,
        "d_ff": 1024,
        "num_heads": 6,
        "num_layers": 8,
        "vocab_size": 250112,
        "feed_forward_proj": "gated-gelu",
    }

    def scales_outputs(self) -> bool:
        return False
