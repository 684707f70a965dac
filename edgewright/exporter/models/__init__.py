"""The families that Edgewright can build, by the `model_type` of their config. One file a family."""

from collections.abc import Callable

from edgewright.exporter.config import Config
from edgewright.exporter.layers import Architecture
from edgewright.exporter.models.bert import bert
from edgewright.exporter.models.distilbert import distilbert
from edgewright.exporter.models.gpt2 import gpt2
from edgewright.exporter.models.llama import llama
from edgewright.exporter.models.t5 import t5
from edgewright.exporter.weights import Weights

FAMILIES: dict[str, Callable[[Config, Weights], Architecture]] = {
    "bert": bert,
    "distilbert": distilbert,
    "gpt2": gpt2,
    "llama": llama,
    "t5": t5,
}
