"""BERT: learned positions and token types, with each norm after its sum."""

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


def bert(config: Config, weights: Weights) -> Architecture:
    config.require(position_embedding_type="absolute", is_decoder=False, add_cross_attention=False)
    width, inner = config.size("hidden_size", 768), config.size("intermediate_size", 3072)
    count, context = config.size("num_attention_heads", 12), config.size("max_position_embeddings", 512)
    activation = config.choice("hidden_act", "gelu", ACTIVATIONS)

    def norm(w: Weights) -> Norm:
        return Norm.layer(w / "LayerNorm", width, config.get("layer_norm_eps", 1e-12))

    def layer(w: Weights) -> list[Branch]:
        qkv = Linear.fused(
            *(Linear.read(w / "attention.self" / name, width, width) for name in ("query", "key", "value"))
        )
        attention = Attention(
            qkv, Linear.read(w / "attention.output.dense", width, width), Heads.of(count, width // count)
        )
        mlp = MLP(
            Linear.read(w / "intermediate.dense", width, inner),
            activation,
            Linear.read(w / "output.dense", inner, width),
        )
        return [(norm(w / "attention.output"), attention), (norm(w / "output"), mlp)]

    def classifier() -> Function:
        pooler = Linear.read(body / "pooler.dense", width, width)
        return chain(pooler, ACTIVATIONS["tanh"], Linear.read(weights / "classifier", width, len(config.labels)))

    body = weights.base("bert")
    tables = body / "embeddings"
    embedding = Embedding(
        tables.get("word_embeddings.weight", config.size("vocab_size", 30522), width),
        tables.get("position_embeddings.weight", context, width),
        tables.get("token_type_embeddings.weight", config.size("type_vocab_size", 2), width),
        norm(tables),
    )
    layers = [layer(w) for w in body.layers("encoder.layer", config.size("num_hidden_layers", 12))]
    return Architecture(Stack(embedding, layers, context, norm_first=False), heads={"text-classification": classifier})
