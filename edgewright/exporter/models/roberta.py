"""RoBERTa and XLM-R: BERT whose positions count from after the padding id. MPNet adds a relative position bias."""

from dataclasses import replace
from functools import cached_property

from edgewright.exporter.layers import ACTIVATIONS, Embedding, Function, chain
from edgewright.exporter.models.bert import Bert, Names
from edgewright.exporter.positions import RelativeBias
from edgewright.exporter.sequences import Heads
from edgewright.exporter.weights import Weights


class Roberta(Bert):
    prefix = "roberta"

    def embedding(self, w: Weights) -> Embedding:
        stored = super().embedding(w)
        assert stored.positions
        positions, types = stored.positions.after(self.config.get("pad_token_id", 1) + 1), stored.types
        if types:  # every token has type 0
            positions = positions.map(lambda rows: rows + types.load()[0])
        return replace(stored, positions=positions, types=None)

    def classifier(self) -> Function:
        return chain(
            self.dense(self.weights / "classifier.dense"), ACTIVATIONS["tanh"], self.labeller("classifier.out_proj")
        )

    def mask_filler(self) -> Function:
        w, words = self.weights / "lm_head", self.word_scores("lm_head.decoder", "lm_head.bias")
        return chain(self.dense(w / "dense"), ACTIVATIONS["gelu"], self.norm(w / "layer_norm"), words)


class MPNet(Roberta):
    handled = {"pad_token_id": 1, "relative_attention_num_buckets": 32}
    prefix = "mpnet"
    names = Names(
        qkv=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        out="attention.attn.o",
        attention_norm="attention.LayerNorm",
    )

    def types(self, w: Weights, width: int) -> None:
        return None

    def geometry(self) -> Heads:
        return replace(super().geometry(), bias=self._bias)

    @cached_property
    def _bias(self) -> RelativeBias:
        table = self.body.get("encoder.relative_attention_bias.weight", 32, self.config.size("num_attention_heads"))
        return RelativeBias(table, reach=128, two_sided=True)
