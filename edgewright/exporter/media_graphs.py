"""The graphs of the tasks that read sound or pictures, and the manifest's account of their inputs."""

import re
from typing import Any

import numpy as np

from edgewright.bundle import Manifest
from edgewright.errors import EdgewrightError
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.config import Config
from edgewright.exporter.generation import generation_defaults, generation_values
from edgewright.exporter.graph import FLOAT32, Graph
from edgewright.exporter.models.family import Family
from edgewright.exporter.task_graphs import cached_graphs
from edgewright.runtime.tokenizer import Tokenizer

_SIZES = ({"height", "width"}, {"max_height", "max_width"}, {"shortest_edge", "longest_edge"})
_MULTILINGUAL = 51865  # tokens, from which on a model that does not say so knows other languages than English


def speech_graphs(checkpoint: Checkpoint, family: Family, tokenizer: Tokenizer, manifest: Manifest) -> list[Graph]:
    graphs = cached_graphs(family, manifest, "features", np.float32)
    sound = _preprocessing(checkpoint, "feature_extractor")
    sound.require(do_normalize=False, dither=0, padding_value=0)
    values = generation_values(checkpoint, family.config)
    forced = [token for _, token in values.pop("forced_decoder_ids", [])]
    manifest.generation = generation_defaults(values, manifest.vocabulary)
    manifest.generation.setdefault("max_length", manifest.max_tokens["decoder"])
    marks = _marks(Config(values, file="generation_config.json"), tokenizer, manifest.vocabulary)
    manifest.generation["eos_token_id"] = [marks["end"]]

    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE  # takes seconds to import

    names = {name: code for name, code in TO_LANGUAGE_CODE.items() if code in (marks["languages"] or ["en"])}
    language, task = (
        values.get(key) or next((name for name, token in marks[f"{key}s"].items() if token in forced), None)
        for key in ("language", "task")
    )
    manifest.media = {
        "kind": "sound",
        **{
            key: sound.size(key, usual)
            for key, usual in (("sampling_rate", 16000), ("n_fft", 400), ("hop_length", 160))
        },
        "mels": family.config.size("num_mel_bins"),
        "frames": 2 * manifest.max_tokens["encoder"],
        "marks": marks,
        "names": names,
        "language": language and names.get(language.lower(), language.strip("<|>")),
        "task": task or "transcribe",
    }
    return graphs


def _marks(generation: Config, tokenizer: Tokenizer, vocabulary: int) -> dict[str, Any]:
    """The special tokens that steer the decoder."""
    added = {token.content: index for index, token in tokenizer.backend.get_added_tokens_decoder().items()}

    def mark(*names: str) -> int:
        found = next((added[f"<|{name}|>"] for name in names if f"<|{name}|>" in added), vocabulary)
        if found >= vocabulary:
            raise EdgewrightError(f"the tokenizer has no <|{names[0]}|> for this model; give the one that it had")
        return found

    codes = [found[1] for token in added if (found := re.fullmatch(r"<\|([a-z]{2,3})\|>", token))]
    return {
        "start": mark("startoftranscript"),
        "end": mark("endoftext"),
        "context": mark("startofprev"),
        "no_speech": mark("nospeech", "nocaptions"),
        "no_timestamps": mark("notimestamps"),
        "latest_start": generation.get("max_initial_timestamp_index", vocabulary),
        "tasks": {task: mark(task) for task in ("transcribe", "translate")},
        "languages": {code: mark(code) for code in sorted(codes)}
        if generation.get("is_multilingual", vocabulary >= _MULTILINGUAL)
        else {},
    }


def detection_graph(checkpoint: Checkpoint, family: Family, manifest: Manifest) -> Graph:
    """It takes a picture's bytes, and scales them itself."""
    graph, config = Graph("encoder"), _preprocessing(checkpoint, "image_processor")
    config.require(do_resize=True, pad_size=None)
    scale = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    mean, deviation = (
        np.reshape(config.values.get(key, usual) if config.get("do_normalize", True) else plain, (-1, 1, 1))
        for key, usual, plain in (("image_mean", [0.485, 0.456, 0.406], 0), ("image_std", [0.229, 0.224, 0.225], 1))
    )
    with graph.scope("pixels"):
        picture = graph.input("pixels", np.uint8).op("Transpose", perm=[0, 3, 1, 2]).op("Cast", to=FLOAT32)
        picture = (picture - (mean / scale).astype(np.float32)) * (scale / deviation).astype(np.float32)
    graph.output("detections", family.heads()[manifest.tasks[0]]()(picture))
    manifest.head = {"reads": manifest.tasks[0], "labels": family.config.labels}
    manifest.media = {"kind": "picture", "size": _size(config), "resample": config.get("resample", 2)}
    return graph


def _size(config: Config) -> dict[str, int]:
    size = config.values.get("size", 800)
    size = Config(size).values if isinstance(size, dict) else {"shortest_edge": size}
    if "shortest_edge" in size:
        size.setdefault("longest_edge", config.get("max_size", 1333))
    if set(size) not in _SIZES or not all(isinstance(value, int) and value > 0 for value in size.values()):
        config.refuse("size", "shortest_edge and longest_edge, height and width, or max_height and max_width")
    return size


def _preprocessing(checkpoint: Checkpoint, part: str) -> Config:
    """A model that was saved alone has its settings beside its tokenizer, or else takes the usual ones."""
    found = (
        source.json("processor_config.json").get(part) or source.json("preprocessor_config.json")
        for source in (checkpoint, checkpoint.tokenizer_source)
    )
    return Config(next(filter(None, found), {}), file="preprocessor_config.json")
