"""Merges a PEFT LoRA adapter into the weights of its base model, as they are read."""

import re
from dataclasses import replace
from typing import Any

from edgewright.errors import EdgewrightError
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.config import Config
from edgewright.exporter.weights import Weight, Weights

_CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}


def open_weights(checkpoint: Checkpoint) -> tuple[Weights, dict[str, Any]]:
    """A checkpoint's weights with any adapter merged in, and what the adapter changes in config.json."""
    if not checkpoint.base:
        return Weights.open(checkpoint), {}
    config = Config(checkpoint.json("adapter_config.json"), file="adapter_config.json")
    config.require(
        peft_type="LORA", use_dora=False, lora_bias=False, layer_replication=None, trainable_token_indices=None
    )
    config.require(use_qalora=False, alora_invocation_tokens=None, target_parameters=None)
    if (
        not isinstance(config.values.get("init_lora_weights", True), bool)
        and config.values["init_lora_weights"] != "gaussian"
    ):
        config.refuse("init_lora_weights", True)  # the others change the base model before training
    tensors = Weights.open(checkpoint.base).tensors
    adapter = {
        key.removeprefix("base_model.model.").replace(".base_layer.", "."): weight
        for key, weight in Weights.open(checkpoint, stem="adapter_model").tensors.items()
    }
    for key, weight in adapter.items():  # whole modules that were trained beside the adapter, such as a classifier
        if ".lora_" not in key:
            name = _in_base(key, tensors) or key
            tensors[name] = replace(weight, name=name)
    for key, down in adapter.items():
        if found := re.fullmatch(r"(.+)\.lora_(embedding_)?A(\.weight)?", key):
            if found[2] and "lm_head.weight" not in tensors and (table := _in_base(f"{found[1]}.weight", tensors)):
                tensors["lm_head.weight"] = replace(
                    tensors[table], name="lm_head.weight"
                )  # a tied head stays as it was
            target, up = _in_base(f"{found[1]}.weight", tensors), adapter.get(re.sub(r"A(?=(\.weight)?$)", "B", key))
            if not target or not up:
                raise EdgewrightError(f"the adapter changes {found[1]}, which {checkpoint.base.name} does not have")
            turned = bool(found[2]) or config.get("fan_in_fan_out", False)
            tensors[target] = _merged(tensors[target], up, down, _scale(config, found[1], down.shape[0]), turned)

    changes: dict[str, Any] = {}
    if ending := _CLASSES.get(config.get("task_type", "")):
        changes["architectures"] = [ending]
        last = next((adapter[n] for n in ("classifier.out_proj.weight", "classifier.weight") if n in adapter), None)
        if last and last.shape[0] != len(Config(checkpoint.json("config.json")).labels):
            changes |= {"id2label": None, "num_labels": last.shape[0]}
    return Weights(tensors), changes


def _in_base(name: str, tensors: dict[str, Weight]) -> str | None:
    """The base model may have been saved with its body's prefix or without, whichever the adapter saw."""
    prefixes = {key.partition(".")[0] for key in tensors}
    spellings = [name, name.partition(".")[2], *(f"{prefix}.{name}" for prefix in sorted(prefixes))]
    return next((spelling for spelling in spellings if spelling in tensors), None)


def _scale(config: Config, module: str, rank: int) -> float:
    patterns = config.get("alpha_pattern", dict[str, float]())
    special = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
    return next(special, config.get("lora_alpha", 8.0)) / (rank**0.5 if config.get("use_rslora", False) else rank)


def _merged(base: Weight, up: Weight, down: Weight, scale: float, turned: bool) -> Weight:
    left, right = (down.transposed(), up.transposed()) if turned else (up, down)
    if (left.shape[0], right.shape[1]) != base.shape:
        raise EdgewrightError(
            f"the adapter does not fit the shape of {base.name}; it was trained on another base model"
        )
    return replace(base, read=lambda span: base.read(span) + scale * left.read(span) @ right.load())
