"""The family of every architecture that optimum-onnx can trace."""

from collections.abc import Callable, Mapping
from typing import Any

from edgewright.errors import EdgewrightError
from edgewright.exporter.config import Config
from edgewright.exporter.layers import Function, chain
from edgewright.exporter.models.family import Family
from edgewright.exporter.pooling import Pooled
from edgewright.exporter.traced.probes import Probes
from edgewright.exporter.traced.reader import Reader, weight_of
from edgewright.exporter.traced.stack import TracedStack
from edgewright.exporter.traced.torch_model import TorchModel, exporters, read_config, reported
from edgewright.exporter.weights import Weight, Weights

_READING = ("text-classification", "token-classification", "question-answering", "fill-mask")
_USUAL_CONTEXT = 2048  # for a model that states none


def traced_tasks(config: Config) -> list[str]:
    """The heads that can be traced: none, unless the model is an encoder of text or a decoder with a cache."""
    known = exporters(config.get("model_type", ""))
    if not known or read_config(config).is_encoder_decoder or "text2text-generation" in known:
        return []
    if "fill-mask" in known:
        config.require(is_decoder=False)
        return [task for task in _READING if task in known]
    return ["text-generation"] if "text-generation-with-past" in known else []


class Traced(Family):
    """Traced for one task, with the head inside the stack."""

    handled = {"add_cross_attention": False, "use_bidirectional_attention": False}

    def __init__(self, values: Mapping[str, Any], weights: Weights, task: str) -> None:
        config = read_config(Config(values))
        super().__init__({**values, "hidden_size": config.hidden_size}, weights)
        settings = Config(config.to_dict())
        if "longrope" in settings.get("rope_scaling", dict[str, Any]()).values():
            raise EdgewrightError("a traced model cannot follow longrope scaling; use a native architecture for it")
        model = TorchModel(config, weights, "feature-extraction" if task == "sentence-embedding" else task)
        stated = getattr(config, "max_position_embeddings", None) or settings.size("max_seq_len", _USUAL_CONTEXT)
        max_tokens = stated - model.first_position

        probes = Probes(model, max_tokens, min(2, settings.get("type_vocab_size", 1) or 1))
        trace = model.trace(probes.example)
        read = {name.removeprefix("model.") for node in trace.node for name in node.input}
        weights.missing.extend(name for name in model.missing if name in read)
        weights.check(task)
        windows = [size for key, size in settings.values.items() if "window" in key and type(size) is int]
        with reported(f"reading the trace of the {config.model_type} model"):
            reader = Reader(trace, probes.example, model.arrays, model.table)
        self._stack = TracedStack(reader, max_tokens, windowed=any(size < max_tokens for size in windows))
        probes.compare(self._stack)
        self._task, self._table, self._caches = task, weight_of("tokens", model.table), model.caches

    def table(self) -> Weight:
        return self._table

    def encoder(self) -> TracedStack | None:
        return None if self._caches else self._stack

    def decoder(self) -> TracedStack | None:
        return self._stack if self._caches else None

    def heads(self) -> dict[str, Callable[[], Function]]:
        return {self._task: (lambda: Pooled(chain(), chain())) if self._task == "text-classification" else chain}
