"""ModernBERT: norms first, rotary positions, a gated MLP, and attention that is mostly local."""

from collections.abc import Callable

from edgewright.exporter.attention import Attention
from edgewright.exporter.layers import ACTIVATIONS, MLP, Branch, Embedding, Function, Linear, Norm, Stack, chain
from edgewright.exporter.models.family import Family
from edgewright.exporter.pooling import POOLINGS, Pooled
from edgewright.exporter.positions import Rotary
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weight, Weights


class ModernBert(Family):
    defaults = {
        "hidden_size": 768,
        "intermediate_size": 1152,
        "max_position_embeddings": 8192,
        "num_attention_heads": 12,
        "num_hidden_layers": 22,
        "vocab_size": 50368,
    }

    def encoder(self) -> Stack:
        stored = self.body.layers("layers", self.config.size("num_hidden_layers"))
        embedding = Embedding(self.table(), then=self.norm(self.body / "embeddings.norm"))
        layers = [self.layer(w, index) for index, w in enumerate(stored)]
        return Stack(
            embedding, layers, self.config.size("max_position_embeddings"), self.norm(self.body / "final_norm")
        )

    def heads(self) -> dict[str, Callable[[], Function]]:
        def head(*last: Function) -> Function:
            dense = Linear.read(
                self.weights / "head.dense", self.width, self.width, self.config.get("classifier_bias", False)
            )
            activation = self.config.choice("classifier_activation", "gelu", ACTIVATIONS)
            return chain(dense, activation, self.norm(self.weights / "head.norm"), *last)

        def words() -> Linear:
            biased = self.config.get("decoder_bias", True)
            return self.output_matrix(
                "decoder.weight", self.weights.get("decoder.bias", self.table().shape[0]) if biased else None
            )

        return {
            "text-classification": lambda: Pooled(
                self.config.choice("classifier_pooling", "cls", POOLINGS), head(self.labeller("classifier"))
            ),
            "token-classification": lambda: head(self.labeller("classifier")),
            "question-answering": lambda: head(self.labeller("classifier", 2)),
            "fill-mask": lambda: head(words()),
        }

    def table(self) -> Weight:
        return self.body.get("embeddings.tok_embeddings.weight", self.config.size("vocab_size"), self.width)

    def layer(self, w: Weights, index: int) -> list[Branch]:
        config, width, inner = self.config, self.width, self.config.size("intermediate_size")
        bias = config.get("attention_bias", False)
        qkv, out = Linear.read(w / "attn.Wqkv", width, 3 * width, bias), Linear.read(w / "attn.Wo", width, width, bias)
        bias = config.get("mlp_bias", False)
        up, down = Linear.read(w / "mlp.Wi", width, 2 * inner, bias), Linear.read(w / "mlp.Wo", inner, width, bias)
        return [
            Branch(self.norm(w / "attn_norm") if index else chain(), Attention(qkv, out, self.geometry(index))),
            Branch(self.norm(w / "mlp_norm"), MLP(up, config.choice("hidden_activation", "gelu", ACTIVATIONS), down)),
        ]

    def geometry(self, index: int) -> Heads:
        config, count = self.config, self.config.size("num_attention_heads")
        size, theta = self.width // count, config.get("global_rope_theta", 160000.0)
        if not config.slides(index, index % config.size("global_attn_every_n_layers", 3) > 0):
            return Heads.of(count, size, rotary=Rotary.read(config, size, theta, "full_attention"))
        rotary = Rotary.read(config, size, config.get("local_rope_theta", 1e4), "sliding_attention")
        return Heads.of(count, size, rotary=rotary, window=config.size("local_attention", 128) // 2 + 1)

    def norm(self, w: Weights) -> Norm:
        return Norm.layer(w, self.width, self.config.get("norm_eps", 1e-5), self.config.get("norm_bias", False))
