"""The pooling and the later modules of a sentence-transformers checkpoint."""

from dataclasses import replace
from typing import Any

from edgewright.errors import EdgewrightError, unknown
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.config import Config
from edgewright.exporter.graph import Value
from edgewright.exporter.layers import ACTIVATIONS, Function, Linear, chain
from edgewright.exporter.pooling import POOLINGS, Pooled
from edgewright.exporter.weights import Weights

_OLDER_KEYS = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens"}
_DENSE_ACTIVATIONS = {"identity": chain(), **ACTIVATIONS}


def read_modules(checkpoint: Checkpoint, width: int) -> tuple[Pooled, dict[str, Any]]:
    """The head, and the manifest's `head` entry. Without modules it is the mean, as in sentence-transformers."""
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
        return x.graph.op("Concat", *(POOLINGS[mode](x) for mode in modes), axis=-1)

    config = Config(checkpoint.json("config_sentence_transformers.json"))
    config.require(truncate_dim=None)
    settings = {
        "reads": "sentence-embedding",
        "outputs": pooled,
        "normalize": normalize,
        "prompts": config.get("prompts", dict[str, str]()),
        "default_prompt": config.values.get("default_prompt_name"),
    }
    return Pooled(pool if len(modes) > 1 else POOLINGS[modes[0]], chain(*functions)), settings


def _modes(config: Config) -> list[str]:
    config.require(include_prompt=True, pooling_mode_weightedmean_tokens=False)
    older = [mode for mode in POOLINGS if config.get(f"pooling_mode_{_OLDER_KEYS.get(mode, mode)}", False)]
    stated = config.values.get("pooling_mode") or older or "mean"
    modes = [stated] if isinstance(stated, str) else stated
    for mode in set(modes) - POOLINGS.keys():
        raise unknown("the pooling mode", mode, POOLINGS)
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
