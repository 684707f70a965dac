"""DistilBERT: BERT's arithmetic under other names, without token types."""

from edgewright.exporter.attention import Attention
from edgewright.exporter.config import Config
from edgewright.exporter.layers import (
    ACTIVATIONS,
    MLP,
    Architecture,
    Branch,
    Embedding,
    Function,
    Linear,
    Norm,
    Stack,
    chain,
)
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weights


def distilbert(config: Config, weights: Weights) -> Architecture:
    width, inner = config.size("dim", 768), config.size("hidden_dim", 3072)
    count, context = config.size("n_heads", 12), config.size("max_position_embeddings", 512)
    activation = config.choice("activation", "gelu", ACTIVATIONS)

    def norm(w: Weights) -> Norm:
        return Norm.layer(w, width, 1e-12)

    def layer(w: Weights) -> list[Branch]:
        *qkv, out = (Linear.read(w / f"attention.{name}_lin", width, width) for name in ("q", "k", "v", "out"))
        mlp = MLP(Linear.read(w / "ffn.lin1", width, inner), activation, Linear.read(w / "ffn.lin2", inner, width))
        attention = Attention(Linear.fused(*qkv), out, Heads.of(count, width // count))
        return [(norm(w / "sa_layer_norm"), attention), (norm(w / "output_layer_norm"), mlp)]

    def classifier() -> Function:
        pooler = Linear.read(weights / "pre_classifier", width, width)
        return chain(pooler, ACTIVATIONS["relu"], Linear.read(weights / "classifier", width, len(config.labels)))

    body = weights.base("distilbert")
    embedding = Embedding(
        body.get("embeddings.word_embeddings.weight", config.size("vocab_size", 30522), width),
        body.get("embeddings.position_embeddings.weight", context, width),
        norm=norm(body / "embeddings.LayerNorm"),
    )
    layers = [layer(w) for w in body.layers("transformer.layer", config.size("n_layers", 6))]
    return Architecture(Stack(embedding, layers, context, norm_first=False), heads={"text-classification": classifier})
