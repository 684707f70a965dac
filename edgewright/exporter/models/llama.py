"""Llama: rotary positions, grouped key-value heads, RMS norms and a gated MLP. Most decoders vary it."""

from collections.abc import Callable

from edgewright.exporter.attention import Attention
from edgewright.exporter.layers import ACTIVATIONS, MLP, Branch, Embedding, Function, Linear, Norm, Stack
from edgewright.exporter.models.family import Family
from edgewright.exporter.positions import Rotary
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weight, Weights


class Llama(Family):
    defaults = {"rms_norm_eps": 1e-6, "max_position_embeddings": 2048, "tie_word_embeddings": False}
    activation_key = "hidden_act"

    def decoder(self) -> Stack:
        stored = self.body.layers("layers", self.config.size("num_hidden_layers"))
        layers = [self.layer(w, self.geometry(index)) for index, w in enumerate(stored)]
        return Stack(
            self.embedding(), layers, self.config.size("max_position_embeddings"), self.norm(self.body / "norm")
        )

    def heads(self) -> dict[str, Callable[[], Function]]:
        return {"text-generation": self.output_matrix}

    def table(self) -> Weight:
        return self.body.get("embed_tokens.weight", self.config.size("vocab_size"), self.width)

    def embedding(self) -> Embedding:
        return Embedding(self.table())

    def layer(self, w: Weights, heads: Heads) -> list[Branch]:
        return [
            Branch(self.norm(w / "input_layernorm"), self.attention(w / "self_attn", heads)),
            Branch(self.norm(w / "post_attention_layernorm"), self.mlp(w / "mlp")),
        ]

    def norm(self, w: Weights, width: int | None = None) -> Norm:
        return Norm.rms(w, width or self.width, self.config.get("rms_norm_eps", 0.0))

    def geometry(self, index: int) -> Heads:
        count = self.config.size("num_attention_heads")
        size, shared = self.config.size("head_dim", self.width // count), self.config.size("num_key_value_heads", count)
        return Heads.of(count, size, shared, rotary=self.rotary(size, index), window=self.window(index))

    def rotary(self, size: int, index: int) -> Rotary:
        rotary = Rotary.read(self.config, size)
        if 2 * len(rotary.frequencies) < size:
            self.config.refuse("partial_rotary_factor", 1.0)
        return rotary

    def window(self, index: int) -> int | None:
        return None

    def biases(self) -> tuple[bool, bool, bool]:
        """Whether there are any in the queries, keys and values; in attention's output; and in the MLP."""
        attention = self.config.get("attention_bias", False)
        return attention, attention, self.config.get("mlp_bias", False)

    def attention(self, w: Weights, heads: Heads) -> Attention:
        out = Linear.read(w / "o_proj", heads.count * heads.size, self.width, self.biases()[1])
        return Attention(self.qkv(w, heads), out, heads)

    def qkv(self, w: Weights, heads: Heads) -> Linear:
        counts, bias = {"q_proj": heads.count, "k_proj": heads.shared, "v_proj": heads.shared}, self.biases()[0]
        return Linear.fused(*(Linear.read(w / name, self.width, n * heads.size, bias) for name, n in counts.items()))

    def mlp(self, w: Weights) -> MLP:
        inner, bias = self.config.size("intermediate_size"), self.biases()[2]
        if "gate_up_proj" in w:
            up = Linear.read(w / "gate_up_proj", self.width, 2 * inner, bias)
        else:
            up = Linear.fused(*(Linear.read(w / name, self.width, inner, bias) for name in ("gate_proj", "up_proj")))
        activation = self.config.choice(self.activation_key, "silu", ACTIVATIONS)
        return MLP(up, activation, Linear.read(w / "down_proj", inner, self.width, bias))


class Mistral(Llama):
    defaults = {**Llama.defaults, "max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}
    handled = {"layer_types": None}

    def window(self, index: int) -> int | None:
        return self.config.values.get("sliding_window")

    def biases(self) -> tuple[bool, bool, bool]:
        return False, False, False
