"""BERT: learned positions and token types, with each norm after its sum. Most encoders vary it."""

from collections.abc import Callable
from typing import NamedTuple

from edgewright.exporter.attention import Attention
from edgewright.exporter.layers import ACTIVATIONS, MLP, Branch, Embedding, Function, Linear, Norm, Stack, chain
from edgewright.exporter.models.family import Family
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weight, Weights


class Names(NamedTuple):
    """Where a checkpoint keeps the parts of a layer."""

    layers: str = "encoder.layer"
    qkv: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    out: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    mlp_norm: str = "output.LayerNorm"


class Bert(Family):
    defaults = {
        "hidden_size": 768,
        "intermediate_size": 3072,
        "max_position_embeddings": 512,
        "num_attention_heads": 12,
        "num_hidden_layers": 12,
        "vocab_size": 30522,
    }
    handled = {"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False}
    prefix, names = "bert", Names()

    def encoder(self) -> Stack:
        layers = [self.layer(w) for w in self.body.layers(self.names.layers, self.config.size("num_hidden_layers"))]
        embedding = self.embedding(self.body / "embeddings")
        assert embedding.positions
        return Stack(embedding, layers, embedding.positions.shape[0], norm_first=False)

    def heads(self) -> dict[str, Callable[[], Function]]:
        return {
            "text-classification": self.classifier,
            "token-classification": lambda: self.labeller("classifier"),
            "question-answering": lambda: self.labeller("qa_outputs", 2),
            "fill-mask": self.mask_filler,
        }

    def table(self) -> Weight:
        shape = self.config.size("vocab_size"), self.config.size("embedding_size", self.width)
        return self.body.get("embeddings.word_embeddings.weight", *shape)

    def embedding(self, w: Weights) -> Embedding:
        table = self.table()
        width = table.shape[1]
        positions = w.get("position_embeddings.weight", self.config.size("max_position_embeddings"), width)
        return Embedding(table, positions, self.types(w, width), self.norm(w / "LayerNorm", width))

    def types(self, w: Weights, width: int) -> Weight | None:
        return w.get("token_type_embeddings.weight", self.config.size("type_vocab_size", 2), width)

    def layer(self, w: Weights) -> list[Branch]:
        names, inner = self.names, self.config.size("intermediate_size")
        attention = Attention(
            Linear.fused(*(self.dense(w / name) for name in names.qkv)), self.dense(w / names.out), self.geometry()
        )
        mlp = MLP(
            Linear.read(w / names.up, self.width, inner),
            self.activation(),
            Linear.read(w / names.down, inner, self.width),
        )
        return [Branch(self.norm(w / names.attention_norm), attention), Branch(self.norm(w / names.mlp_norm), mlp)]

    def geometry(self) -> Heads:
        count = self.config.size("num_attention_heads")
        return Heads.of(count, self.width // count)

    def classifier(self) -> Function:
        return chain(self.dense(self.body / "pooler.dense"), ACTIVATIONS["tanh"], self.labeller("classifier"))

    def mask_filler(self) -> Function:
        w = self.weights / "cls.predictions"
        words = self.word_scores("cls.predictions.decoder", "cls.predictions.bias")
        return chain(self.dense(w / "transform.dense"), self.activation(), self.norm(w / "transform.LayerNorm"), words)

    def word_scores(self, name: str, other_bias: str = "") -> Linear:
        """The output matrix `name`. Its bias is saved beside it, or under another name to which it is tied."""
        bias = other_bias if other_bias and f"{name}.bias" not in self.weights else f"{name}.bias"
        return self.output_matrix(f"{name}.weight", self.weights.get(bias, self.config.size("vocab_size")))

    def activation(self) -> Function:
        return self.config.choice("hidden_act", "gelu", ACTIVATIONS)

    def dense(self, w: Weights) -> Linear:
        return Linear.read(w, self.width, self.width)

    def norm(self, w: Weights, width: int | None = None) -> Norm:
        return Norm.layer(w, width or self.width, self.config.get("layer_norm_eps", 1e-12))
