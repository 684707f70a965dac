"""BART, and the other heirs of the original Transformer: mBART, Marian, and M2M100 with NLLB."""

from collections.abc import Callable

import numpy as np

from edgewright.exporter.attention import Attention, CrossAttention
from edgewright.exporter.layers import ACTIVATIONS, MLP, Branch, Embedding, Function, Linear, Norm, Stack, chain
from edgewright.exporter.models.family import Family
from edgewright.exporter.positions import sinusoids
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weight, Weights


class MBart(Family):
    defaults = {
        "d_model": 1024,
        "max_position_embeddings": 1024,
        "decoder_start_token_id": 2,
        **{
            f"{side}_{key}": size
            for side in ("encoder", "decoder")
            for key, size in (("layers", 12), ("ffn_dim", 4096), ("attention_heads", 16))
        },
    }
    width_key = "d_model"
    norm_first = True

    def encoder(self) -> Stack:
        return self.stack("encoder")

    def decoder(self) -> Stack:
        return self.stack("decoder")

    def heads(self) -> dict[str, Callable[[], Function]]:
        def words() -> Linear:
            rows = self.table().shape[0]
            stored = self.weights.get("final_logits_bias", 1, rows) if "final_logits_bias" in self.weights else None
            return self.output_matrix(bias=stored.map(np.ravel, (rows,)) if stored and stored.load().any() else None)

        return {"text2text-generation": words}

    def table(self) -> Weight:
        """The table is tied under several names, of which any one may have been saved."""
        names = [
            f"{self.body.prefix}{name}.weight" for name in ("shared", "encoder.embed_tokens", "decoder.embed_tokens")
        ]
        saved = next((name for name in [*names, "lm_head.weight"] if name in self.weights), names[0])
        return self.weights.get(saved, self.config.size("vocab_size"), self.width)

    def stack(self, side: str) -> Stack:
        w = self.body / side
        layers = self.layers(side)
        positions = self.positions(w, self.config.size("max_position_embeddings"))
        scale = self.width**0.5 if self.config.get("scale_embedding", False) else 1.0
        embedding = Embedding(self.table(), positions, then=self.embedding_norm(w), scale=scale)
        final = self.norm(w / "layer_norm") if self.norm_first else None
        return Stack(embedding, layers, positions.shape[0], final, self.norm_first)

    def positions(self, w: Weights, count: int) -> Weight:
        return w.get("embed_positions.weight", count + 2, self.width).after(2)

    def embedding_norm(self, w: Weights) -> Function:
        return self.norm(w / "layernorm_embedding")

    def layers(self, side: str) -> list[list[Branch]]:
        return [self.layer(w, side) for w in (self.body / side).layers("layers", self.config.size(f"{side}_layers"))]

    def layer(self, w: Weights, side: str) -> list[Branch]:
        count, inner = self.config.size(f"{side}_attention_heads"), self.config.size(f"{side}_ffn_dim")
        heads = Heads.of(count, self.width // count)
        *qkv, out = self.projections(w / "self_attn")
        branches = [Branch(self.norm(w / "self_attn_layer_norm"), Attention(Linear.fused(*qkv), out, heads))]
        if side == "decoder":
            query, *key_value, out = self.projections(w / "encoder_attn")
            cross = CrossAttention(query, Linear.fused(*key_value), out, heads)
            branches.append(Branch(self.norm(w / "encoder_attn_layer_norm"), cross))
        activation = self.config.choice("activation_function", "gelu", ACTIVATIONS)
        mlp = MLP(Linear.read(w / "fc1", self.width, inner), activation, Linear.read(w / "fc2", inner, self.width))
        return [*branches, Branch(self.norm(w / "final_layer_norm"), mlp)]

    def projections(self, w: Weights) -> list[Linear]:
        return [Linear.read(w / f"{name}_proj", self.width, self.width) for name in ("q", "k", "v", "out")]

    def norm(self, w: Weights) -> Norm:
        return Norm.layer(w, self.width, 1e-5)


class Bart(MBart):
    norm_first = False

    def heads(self) -> dict[str, Callable[[], Function]]:
        def classifier() -> Function:
            dense = Linear.read(self.weights / "classification_head.dense", self.width, self.width)
            return chain(dense, ACTIVATIONS["tanh"], self.labeller("classification_head.out_proj"))

        return {**super().heads(), "text-classification": classifier}


class Marian(MBart):
    defaults = {**MBart.defaults, "decoder_start_token_id": 58100}
    handled = {"share_encoder_decoder_embeddings": True}
    norm_first = False

    def positions(self, w: Weights, count: int) -> Weight:
        if "embed_positions.weight" in w:
            return w.get("embed_positions.weight", count, self.width)
        return sinusoids(np.arange(count), self.width, steps=self.width // 2)

    def embedding_norm(self, w: Weights) -> Function:
        return chain()


class M2M100(MBart):
    defaults = {**MBart.defaults, "activation_function": "relu", "scale_embedding": True}
    embedding_norm = Marian.embedding_norm

    def positions(self, w: Weights, count: int) -> Weight:
        first = self.config.get("pad_token_id", 1) + 1
        return sinusoids(np.arange(first, first + count), self.width, steps=self.width // 2 - 1)
