"""DistilBERT: BERT's arithmetic under other names, without token types."""

from collections.abc import Mapping
from typing import Any

from edgewright.exporter.layers import ACTIVATIONS, Function, chain
from edgewright.exporter.models.bert import Bert, Names
from edgewright.exporter.weights import Weights

_KEYS = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "activation": "hidden_act",
}


class DistilBert(Bert):
    defaults = {**Bert.defaults, "num_hidden_layers": 6}
    prefix = "distilbert"
    names = Names(
        "transformer.layer",
        ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        *("attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    )

    def __init__(self, values: Mapping[str, Any], weights: Weights) -> None:
        renamed = {bert: values[key] for key, bert in _KEYS.items() if key in values}
        super().__init__({**values, **renamed, "layer_norm_eps": 1e-12}, weights)

    def types(self, w: Weights, width: int) -> None:
        return None

    def classifier(self) -> Function:
        return chain(self.dense(self.weights / "pre_classifier"), ACTIVATIONS["relu"], self.labeller("classifier"))

    def mask_filler(self) -> Function:
        dense, norm = self.dense(self.weights / "vocab_transform"), self.norm(self.weights / "vocab_layer_norm")
        return chain(dense, self.activation(), norm, self.word_scores("vocab_projector"))
