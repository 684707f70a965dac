"""ELECTRA: BERT whose embeddings may be narrower than its layers."""

from dataclasses import replace

from edgewright.exporter.layers import ACTIVATIONS, Embedding, Function, Linear, chain
from edgewright.exporter.models.bert import Bert
from edgewright.exporter.weights import Weights


class Electra(Bert):
    defaults = {
        **Bert.defaults,
        "embedding_size": 128,
        "hidden_size": 256,
        "intermediate_size": 1024,
        "num_attention_heads": 4,
    }
    prefix = "electra"

    def embedding(self, w: Weights) -> Embedding:
        stored, narrow = super().embedding(w), self.config.size("embedding_size")
        if narrow == self.width:
            return stored
        return replace(
            stored, then=chain(stored.then, Linear.read(self.body / "embeddings_project", narrow, self.width))
        )

    def classifier(self) -> Function:
        return chain(
            self.dense(self.weights / "classifier.dense"), ACTIVATIONS["gelu"], self.labeller("classifier.out_proj")
        )

    def mask_filler(self) -> Function:
        w, narrow = self.weights / "generator_predictions", self.config.size("embedding_size")
        dense, norm = Linear.read(w / "dense", self.width, narrow), self.norm(w / "LayerNorm", narrow)
        return chain(dense, ACTIVATIONS["gelu"], norm, self.word_scores("generator_lm_head"))
