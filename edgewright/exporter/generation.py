"""A model's generation defaults, gathered from the three places where checkpoints keep them."""

from typing import Any

from edgewright.errors import EdgewrightError
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.config import Config
from edgewright.runtime.generation.options import NAMES, Options

# Settings that would change the tokens and that the runtime lacks, with the value at which each does nothing.
_NEUTRAL: dict[str, Any] = {
    "constraints": [], "diversity_penalty": 0, "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0, "encoder_repetition_penalty": 1, "epsilon_cutoff": 0, "eta_cutoff": 0,
    "exponential_decay_length_penalty": None, "force_words_ids": [], "forced_decoder_ids": [], "guidance_scale": 1,
    "num_beam_groups": 1, "penalty_alpha": 0, "sequence_bias": [], "token_healing": False, "top_h": None,
    "typical_p": 1,
}  # fmt: skip


def generation_values(checkpoint: Checkpoint, config: Config) -> dict[str, Any]:
    """generation_config.json, over what config.json says."""
    return {**config.values, **Config(checkpoint.json("generation_config.json")).values}


def generation_defaults(values: dict[str, Any], vocabulary: int) -> dict[str, Any]:
    defaults = _supported(values, vocabulary)
    if defaults.get("max_length") == 20:  # transformers' own default, which older versions wrote into every file
        del defaults["max_length"]
    return defaults


def task_defaults(config: Config, vocabulary: int) -> dict[str, dict[str, Any]]:
    tasks: dict[str, dict[str, Any]] = config.get("task_specific_params", {})
    usual = {"text2text-generation": {"prefix": prefix}} if (prefix := config.get("prefix", "")) else {}
    return usual | {
        task: _supported(values, vocabulary) | ({"prefix": values["prefix"]} if values.get("prefix") else {})
        for task, values in tasks.items()
        if isinstance(values, dict)
    }


def _supported(values: dict[str, Any], vocabulary: int) -> dict[str, Any]:
    for key, neutral in _NEUTRAL.items():
        if values.get(key) not in (None, neutral):
            raise EdgewrightError(
                f"the model's generation defaults set {key}={values[key]!r}, which Edgewright does not handle; "
                "remove it from a copy of the checkpoint"
            )
    kept = {key: value for key, value in values.items() if key in NAMES and value is not None and key != "pad_token_id"}
    if ends := kept.get("eos_token_id"):  # a class default can lie outside a smaller vocabulary, and never occurs
        kept["eos_token_id"] = [end for end in (ends if isinstance(ends, list) else [ends]) if end < vocabulary]
    Options.resolve(kept, {}, vocabulary)
    return kept
