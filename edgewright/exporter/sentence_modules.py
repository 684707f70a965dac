"""The pooling and the later modules of a sentence-transformers checkpoint."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgewright.errors import EdgewrightError, unknown
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.config import Config
from edgewright.exporter.graph import FLOAT32, Value, ints
from edgewright.exporter.layers import ACTIVATIONS, Function, Linear, chain
from edgewright.exporter.weights import Weights


def _sum(x: Value) -> Value:
    """Token by token. ReduceSum would add in an order that depends on the number of texts."""
    return x.op("CumSum", np.int64(1)).op("Gather", ints(-1), axis=1)


def _length(x: Value) -> Value:
    return x.op("Shape", start=1, end=2).op("Cast", to=FLOAT32)


# Each mode under its newer name, with its older key. Several modes are joined in this order.
_POOLINGS: dict[str, tuple[str, Function]] = {
    "cls": ("cls_token", lambda x: x.op("Gather", ints(0), axis=1)),
    "max": ("max_tokens", lambda x: x.op("ReduceMax", ints(1))),
    "mean": ("mean_tokens", lambda x: _sum(x).op("Div", _length(x))),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda x: _sum(x).op("Div", _length(x).op("Sqrt"))),
    "lasttoken": ("lasttoken", lambda x: x.op("Gather", ints(-1), axis=1)),
}
_DENSE_ACTIVATIONS = {"identity": chain(), **ACTIVATIONS}


@dataclass
class SentenceModules:
    head: Function  # hidden states (texts, tokens, width) to vectors (texts, 1, outputs)
    only_first: bool
    settings: dict[str, Any]  # the manifest's `head` entry


def read_modules(checkpoint: Checkpoint, width: int) -> SentenceModules:
    """A checkpoint without modules gets mean pooling, as it does in sentence-transformers."""
    modules = [(entry["type"].rpartition(".")[2], entry["path"]) for entry in checkpoint.json("modules.json")]
    modes, functions, normalize = ["mean"], list[Function](), False
    pooled = width
    for kind, folder in modules:
        if kind == "Pooling":
            modes = _modes(Config(checkpoint.json(f"{folder}/config.json")))
            pooled = width * len(modes)
        elif kind == "Dense":
            if normalize:
                functions.append(lambda x: x.op("LpNormalization"))
            dense, pooled = _dense(checkpoint, folder, pooled)
            functions.append(dense)
        elif kind != "Normalize" and (kind, folder) != ("Transformer", ""):
            raise EdgewrightError(f"modules.json lists a {kind} module in {folder!r}, which Edgewright does not handle")
        normalize = kind == "Normalize"  # left to the runtime, which must first combine a long text's windows

    def pool(x: Value) -> Value:
        first, *others = (_POOLINGS[mode][1](x) for mode in modes)
        return first.op("Concat", *others, axis=-1) if others else first

    config = Config(checkpoint.json("config_sentence_transformers.json"))
    config.require(truncate_dim=None)
    settings = {
        "outputs": pooled,
        "normalize": normalize,
        "prompts": config.get("prompts", dict[str, str]()),
        "default_prompt": config.values.get("default_prompt_name"),
    }
    return SentenceModules(chain(pool, *functions), modes == ["cls"], settings)


def _modes(config: Config) -> list[str]:
    config.require(include_prompt=True, pooling_mode_weightedmean_tokens=False)
    older = [mode for mode, (key, _) in _POOLINGS.items() if config.get(f"pooling_mode_{key}", False)]
    stated = config.values.get("pooling_mode") or older or "mean"
    modes = [stated] if isinstance(stated, str) else stated
    for mode in set(modes) - _POOLINGS.keys():
        raise unknown("the pooling mode", mode, _POOLINGS)
    return modes


def _dense(checkpoint: Checkpoint, folder: str, inputs: int) -> tuple[Function, int]:
    values = checkpoint.json(f"{folder}/config.json")
    config = Config(
        {**values, "activation_function": values.get("activation_function", "Tanh").rpartition(".")[2].lower()}
    )
    config.require(use_residual=False)
    found = Weights.open(checkpoint, f"{folder}/").tensors
    weights = Weights({f"{folder}.{name}": replace(weight, name=f"{folder}.{name}") for name, weight in found.items()})
    linear = Linear.read(weights / folder / "linear", inputs, config.size("out_features"), config.get("bias", True))
    weights.check("its Dense module")
    return chain(linear, config.choice("activation_function", "tanh", _DENSE_ACTIVATIONS)), linear.weight.shape[0]
